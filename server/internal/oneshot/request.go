package oneshot

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"maps"
	"path"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
)

const (
	defaultTimeout   = 10 * time.Second
	defaultOutputCap = 1 << 20
	maxOutputCap     = 4 << 20
	maxResultFiles   = 100
	maxResultBytes   = 8 << 20

	// repeatTime is how long a job with a key stays after its end. readTime is how long any other may take to be read.
	repeatTime = 10 * time.Minute
	readTime   = time.Minute
)

// Stdin returns what a request has for its job or its command to read.
func Stdin(request interface {
	GetStdin() string
	GetRawStdin() []byte
},
) ([]byte, error) {
	if request.GetStdin() != "" && len(request.GetRawStdin()) > 0 {
		return nil, policy.Invalid("give either stdin or raw_stdin")
	}
	return append([]byte(request.GetStdin()), request.GetRawStdin()...), nil
}

// OutputCap returns the cap on each stream, for a request that asks for one or has 0.
func OutputCap(asked int64) (int64, error) {
	if asked < 0 || asked > maxOutputCap {
		return 0, policy.Invalid("output_cap must be from 1 to %d bytes, which is what an answer can carry of a stream", maxOutputCap)
	}
	return cmp.Or(asked, defaultOutputCap), nil
}

// applyDefaults fills in the defaults that set a run apart from any other job, and refuses what one call cannot serve.
func applyDefaults(request *jobv1.RunToEndRequest, hasStdin bool) (err error) {
	if err := check(request); err != nil {
		return err
	}
	job := request.GetJob()
	job.Stdin = hasStdin
	job.Timeout = cmp.Or(job.GetTimeout(), durationpb.New(defaultTimeout))
	job.Grace = cmp.Or(job.GetGrace(), durationpb.New(0))
	if job.GetHere() == nil {
		job.Files = cmp.Or(job.GetFiles(), jobv1.Files_FILES_SYSTEM)
	}
	switch {
	case request.GetKeep():
	case job.GetKey() != "":
		job.RemoveAfter = durationpb.New(repeatTime)
	default:
		job.RemoveAfter = durationpb.New(readTime)
	}
	job.OutputCap, err = OutputCap(job.GetOutputCap())
	return err
}

// check refuses a request whose answer could not be given.
func check(request *jobv1.RunToEndRequest) error {
	job := request.GetJob()
	hasFiles := len(request.GetFiles())+len(request.GetRawFiles()) > 0
	switch {
	case job == nil:
		return policy.Invalid(`the request has no job; give one as in {"job": {"program": "true"}}`)
	case job.GetArray() != nil || job.GetSandbox() || job.GetTerminal() != nil || job.GetHoldOutput():
		return policy.Invalid("RunToEnd takes no array, sandbox, terminal or hold_output; RunJob does")
	case job.GetStdin():
		return policy.Invalid("RunToEnd takes the job's input in its own stdin, and not through job.stdin")
	case job.GetUpload() != "" && hasFiles:
		return policy.Invalid("give either files or job.upload")
	case job.GetRemoveAfter() != nil && !request.GetKeep():
		return policy.Invalid("job.remove_after goes with keep")
	case len(request.GetResultFiles()) > maxResultFiles:
		return policy.Invalid("there are more result_files than the limit of %d", maxResultFiles)
	}
	for _, name := range request.GetResultFiles() {
		if _, err := files.In("", name); err != nil {
			return err
		}
	}
	return nil
}

// packFiles returns a request's files as a tar archive, which is checked as any upload is.
func packFiles(request *jobv1.RunToEndRequest) (io.Reader, error) {
	contents := map[string][]byte{}
	maps.Copy(contents, request.GetRawFiles())
	for name, text := range request.GetFiles() {
		if _, twice := contents[name]; twice {
			return nil, policy.Invalid("%.200q is in both files and raw_files", name)
		}
		contents[name] = []byte(text)
	}

	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	now := time.Now()
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: int64(len(contents[name])), Mode: 0o644, ModTime: now}
		if path.Clean(name) == path.Clean(request.GetJob().GetProgram()) {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, policy.Invalid("%.200q cannot be the name of a file", name)
		}
		if _, err := archive.Write(contents[name]); err != nil {
			return nil, err
		}
	}
	return &packed, archive.Close()
}
