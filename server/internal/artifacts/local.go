package artifacts

import (
	"context"
	"io"
	"io/fs"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// localInputs is the [Inputs] of a standalone server.
type localInputs struct{ files *files.Store }

func (localInputs) Stage(_ context.Context, to files.Target, put func(files.Target) error) error {
	return put(to)
}

func (l localInputs) Discard(_ context.Context, user, upload string) error {
	return l.files.Uploads.Discard(user, upload)
}

func (l localInputs) Adopt(_ context.Context, user, upload, id string) error {
	return l.files.Adopt(user, upload, id)
}

func (l localInputs) Share(_ context.Context, fromID, toID string) error {
	return l.files.Share(fromID, toID)
}

func (l localInputs) SharePart(_ context.Context, fromID, name, toID string) error {
	return l.files.SharePart(fromID, name, toID)
}

func (l localInputs) Read(_ context.Context, id string, use func(string) error) error {
	return use(l.files.InputsDir(id))
}

// localResults is the [Results] of a standalone server.
type localResults struct{ files *files.Store }

func (l localResults) Read(_ context.Context, j queue.Job, reader Reader) error {
	return reader.Local(l.files.Dir(j.ID))
}

func (l localResults) List(_ context.Context, j queue.Job, path string) (*jobv1.ListJobFilesResponse, error) {
	return listDir(j, l.files.Dir(j.ID), path)
}

func (l localResults) WriteTar(ctx context.Context, user string, array queue.Job, path string, begin func(int64) io.Writer) error {
	source, err := files.InMembers(l.files.Dir(array.ID), path)
	if err != nil {
		return err
	}
	return l.files.WriteTar(ctx, user, source, begin)
}

func (l localResults) Offer(_ context.Context, j queue.Job) (string, error) {
	dir, err := l.files.Offer(j.ID)
	if err != nil {
		return "", err
	}
	return dir, l.files.MakePortable(j.ID, j.IsArray())
}

var fileKinds = map[fs.FileMode]jobv1.JobFile_Kind{
	0:              jobv1.JobFile_KIND_FILE,
	fs.ModeDir:     jobv1.JobFile_KIND_DIRECTORY,
	fs.ModeSymlink: jobv1.JobFile_KIND_LINK,
}

// listDir lists a path in the directory of a job, or of an array.
func listDir(j queue.Job, dir, path string) (*jobv1.ListJobFilesResponse, error) {
	in := files.In
	if j.IsArray() {
		in = files.InMembers
	}
	source, err := in(dir, path)
	if err != nil {
		return nil, err
	}
	entries, truncated, err := source.List()
	listing := &jobv1.ListJobFilesResponse{Truncated: truncated}
	for _, entry := range entries {
		listing.Files = append(listing.Files, describeFile(entry))
	}
	return listing, err
}

func describeFile(info fs.FileInfo) *jobv1.JobFile {
	file := &jobv1.JobFile{
		Name: strings.ToValidUTF8(info.Name(), "\uFFFD"),
		Kind: fileKinds[info.Mode().Type()],
		Size: info.Size(),
	}
	if file.GetName() != info.Name() {
		file.RawName = []byte(info.Name())
	}
	// A job can give its files any time, even one that JSON has no form for.
	if modified := timestamppb.New(info.ModTime()); modified.IsValid() {
		file.ModifiedAt = modified
	}
	return file
}
