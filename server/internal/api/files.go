package api

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
)

// serveFiles sends a file or a directory of a job's, which may still be running.
func (s *service) serveFiles(w http.ResponseWriter, r *http.Request) {
	d := download{service: s, w: w, r: r}
	err := d.sendFiles()
	s.endPlain(w, r, d.begun, err)
}

// serveInputs sends what was uploaded for a job, as it was before the job ran.
func (s *service) serveInputs(w http.ResponseWriter, r *http.Request) {
	d := download{service: s, w: w, r: r}
	err := d.sendInputs()
	s.endPlain(w, r, d.begun, err)
}

var fileKinds = map[fs.FileMode]jobv1.JobFile_Kind{0: jobv1.JobFile_KIND_FILE, fs.ModeDir: jobv1.JobFile_KIND_DIRECTORY, fs.ModeSymlink: jobv1.JobFile_KIND_LINK}

func (s *service) ListJobFiles(ctx context.Context, request *jobv1.ListJobFilesRequest) (*jobv1.ListJobFilesResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	source, err := s.Files.JobFiles(job.GetId(), job.IsArray(), request.GetPath())
	if err != nil {
		return nil, err
	}
	entries, truncated, err := source.List()
	response := &jobv1.ListJobFilesResponse{Truncated: truncated}
	for _, entry := range entries {
		file := &jobv1.JobFile{Name: strings.ToValidUTF8(entry.Name(), "\uFFFD"), Kind: fileKinds[entry.Mode().Type()], Size: entry.Size()}
		if modified := timestamppb.New(entry.ModTime()); modified.IsValid() { // a job can set any
			file.ModifiedAt = modified
		}
		response.Files = append(response.Files, file)
	}
	return response, err
}

// download is one answer of those routes.
type download struct {
	*service
	w     http.ResponseWriter
	r     *http.Request
	begun bool // the headers are out
}

func (d *download) sendFiles() error {
	job, err := d.find(d.r.Context(), d.r.PathValue("id"))
	if err != nil {
		return err
	}
	source, err := d.Files.JobFiles(job.GetId(), job.GetStatus().GetArray() != nil, d.r.PathValue("path"))
	if err != nil {
		return err
	}
	if err = d.send(job.Job, source); errors.Is(err, files.ErrNoFile) && !d.begun {
		return fmt.Errorf("%w%s", err, whyNoFile(job.GetStatus()))
	}
	return err
}

func whyNoFile(status *jobv1.JobStatus) string {
	ended := status.GetState() == jobv1.JobState_JOB_STATE_STOPPED || status.GetState() == jobv1.JobState_JOB_STATE_FAILED
	switch ran := status.GetStartedAt() != nil || status.GetAttempt() > 1; {
	case !ran && ended:
		return "; the job never ran, so it has no files"
	case !ran:
		return "; the job has not run yet, so it has no files"
	case !ended:
		return "; the job has not ended, so it may yet make it"
	default:
		return ""
	}
}

func (d *download) sendInputs() error {
	job, err := d.findInputs(d.r.Context(), d.r.PathValue("id"))
	if err != nil {
		return err
	} else if job.GetRequest().GetUpload() == "" {
		return fmt.Errorf("%w: the job was given no inputs", files.ErrNoFile)
	}
	source, err := d.Files.JobInputs(job.GetId(), d.r.PathValue("path"))
	if err != nil {
		return err
	}
	return d.send(job.Job, source)
}

func (d *download) send(job *jobv1.Job, source files.Source) error {
	asTar := false
	err := parseQuery(d.r, map[string]parameter{"format": func(text string) error {
		if asTar = text == "tar"; !asTar {
			return errors.New("tar, or no format")
		}
		return nil
	}})
	if err != nil {
		return err
	}
	if !asTar {
		if err := d.sendFile(source); !errors.Is(err, files.ErrDirectory) {
			return err
		}
	}
	return d.sendTar(source, cmp.Or(source.Name(), job.GetId())+".tar")
}

// sendFile sends as many bytes as the file has now. If it shrinks, the answer falls short of its Content-Length.
func (d *download) sendFile(source files.Source) error {
	file, info, err := source.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	d.begin("application/octet-stream", source.Name(), info.Size())
	http.ServeContent(d.w, d.r, "", info.ModTime(), io.NewSectionReader(file, 0, info.Size()))
	return nil
}

func (d *download) sendTar(source files.Source, name string) error {
	body := bufio.NewWriterSize(tarBody{d.w}, 64<<10) // an entry is several small writes
	err := d.Files.WriteTar(d.r.Context(), callerOf(d.r.Context()).GetName(), source, func(size int64) io.Writer {
		if d.begin("application/x-tar", name, size); d.r.Method == http.MethodHead {
			return nil
		}
		_ = http.NewResponseController(d.w).Flush() // so that a cut is not taken for a broken connection
		return body
	})
	if err != nil {
		return err
	}
	return body.Flush()
}

// tarBody fails only when the client has gone, which is nothing for the log.
type tarBody struct{ io.Writer }

func (b tarBody) Write(p []byte) (int, error) {
	n, err := b.Writer.Write(p)
	if err != nil {
		return n, context.Canceled
	}
	return n, nil
}

func (d *download) begin(contentType, name string, size int64) {
	d.begun = true
	setContentType(d.w, contentType)
	d.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	d.w.Header().Set("Jobd-Size", strconv.FormatInt(size, 10))
}
