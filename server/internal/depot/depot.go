// Package depot finds the files and logs of jobs: on this node's disk, on another node, or in the archive.
package depot

import (
	"context"
	"errors"
	"io"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

var (
	// ErrNoArchive is the error for input files in a cluster that has nowhere to keep them.
	ErrNoArchive = errors.New("a cluster takes input files only if its nodes have --archive")
	// ErrLost is the error for reading a job that ran and whose files are gone or damaged.
	ErrLost = errors.New("the job's output and files are missing from the server's disk, or damaged")
)

// Depot is a [Local] for a server that is on its own, and a [Shared] in a cluster.
type Depot interface {
	// Stage adds to an upload what put adds to the target that it is given.
	Stage(ctx context.Context, to files.Target, put func(files.Target) error) error
	// Discard deletes an upload, if there is one.
	Discard(ctx context.Context, user, upload string) error
	// Adopt makes an upload the inputs of a job, durably. The upload stays as it is.
	Adopt(ctx context.Context, user, upload, id string) error
	// Share gives a new job the inputs of another, durably.
	Share(ctx context.Context, fromID, toID string) error
	// Inputs calls use with a directory that holds a job's.
	Inputs(ctx context.Context, job queue.Job, use func(dir string) error) error

	// Results has a reader visit the directory of a plain job or a member.
	Results(ctx context.Context, job queue.Job, reader Reader) error
	// WriteTar is [files.Store.WriteTar] for a path in that of each member of an array.
	WriteTar(ctx context.Context, user string, array queue.Job, path string, begin func(size int64) io.Writer) error
	// Offer returns a directory here with the files of a job or an array that has ended. It lasts while any job is to read them.
	Offer(ctx context.Context, id string) (dir string, _ error)

	// Remove deletes the files and inputs of a job or an array, if it has any.
	Remove(ctx context.Context, id string) error
	// Tidy deletes what nobody will come for.
	Tidy(ctx context.Context) error
}

// Reader reads a job's directory, wherever that is. Once Remote has failed, Local may be called.
type Reader struct {
	Local  func(dir string) error
	Remote func(*cluster.Peer) error
}

// Local has everything on this machine's disk.
type Local struct {
	Files *files.Store
	Queue *queue.Queue
}

// Stage implements [Depot].
func (Local) Stage(_ context.Context, to files.Target, put func(files.Target) error) error {
	return put(to)
}

// Discard implements [Depot].
func (l Local) Discard(_ context.Context, user, upload string) error {
	return l.Files.Discard(user, upload)
}

// Adopt implements [Depot].
func (l Local) Adopt(_ context.Context, user, upload, id string) error {
	return l.Files.Adopt(user, upload, id)
}

// Share implements [Depot].
func (l Local) Share(_ context.Context, fromID, toID string) error {
	return l.Files.Share(fromID, toID)
}

// Inputs implements [Depot].
func (l Local) Inputs(_ context.Context, job queue.Job, use func(string) error) error {
	return use(l.Files.InputsDir(job.Root))
}

// Results implements [Depot].
func (l Local) Results(_ context.Context, job queue.Job, reader Reader) error {
	return reader.Local(l.Files.Dir(job.GetId()))
}

// WriteTar implements [Depot].
func (l Local) WriteTar(ctx context.Context, user string, array queue.Job, path string, begin func(int64) io.Writer) error {
	source, err := files.In(l.Files.Dir(array.Root), true, path)
	if err != nil {
		return err
	}
	return l.Files.WriteTar(ctx, user, source, begin)
}

// Offer implements [Depot].
func (l Local) Offer(_ context.Context, id string) (string, error) {
	job, err := l.Queue.Find(id, "")
	if err != nil {
		return "", err
	}
	dir, err := l.Files.Offer(id)
	if err != nil {
		return "", err
	}
	return dir, l.Files.MakePortable(id, job.IsArray())
}

// Remove implements [Depot].
func (l Local) Remove(_ context.Context, id string) error { return l.Files.Remove(id) }

// Tidy implements [Depot].
func (l Local) Tidy(context.Context) error { return l.Files.Expire() }
