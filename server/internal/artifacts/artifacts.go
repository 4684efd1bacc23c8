// Package artifacts knows where a job's output and files are, and for how long they stay.
//
// They may be on this node's disk, on another node, or in the cluster's archive. [Storage] finds inputs and result
// files, and [Logs] finds output, traces and usage. The [Archiver] copies attempts to the archive, and the [Collector]
// deletes what retention, the cap on output or a user has let go. Package files does the work on the local disk.
package artifacts

import (
	"context"
	"errors"
	"io"
	"log/slog"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

var (
	// ErrNoArchive is the error for input files in a cluster that has nowhere to keep them.
	ErrNoArchive = errors.New("a cluster takes input files only if its nodes have --archive")
	// ErrLost is the error for reading a job that ran, and whose files are gone or damaged.
	ErrLost = errors.New("the job's output and files are missing from the server's disk, or damaged")
)

// Inputs keeps uploads, and the input files that jobs have taken from them.
type Inputs interface {
	// Stage adds to an upload whatever put adds to the target that it is given.
	Stage(ctx context.Context, to files.Target, put func(files.Target) error) error
	// Discard deletes an upload, if there is one.
	Discard(ctx context.Context, user, upload string) error
	// Adopt makes an upload the inputs of a job, durably. The upload stays as it is.
	Adopt(ctx context.Context, user, upload, id string) error
	// Share gives a new job the inputs of another, durably.
	Share(ctx context.Context, fromID, toID string) error
	// SharePart is Share for one directory at the top of those inputs.
	SharePart(ctx context.Context, fromID, name, toID string) error
	// Read calls use with a directory that holds the inputs of a job or an array.
	Read(ctx context.Context, id string, use func(dir string) error) error
}

// Results finds what jobs have left in their $JOB_DIR.
type Results interface {
	// Read has a reader visit the directory of a plain job or a member.
	Read(ctx context.Context, j queue.Job, reader Reader) error
	// List returns the entries at a path in a job's directory. An array's has a directory for each member.
	List(ctx context.Context, j queue.Job, path string) (*jobv1.ListJobFilesResponse, error)
	// WriteTar is [files.Store.WriteTar] for one path in the directory of each member of an array.
	WriteTar(ctx context.Context, user string, array queue.Job, path string, begin func(size int64) io.Writer) error
	// Offer returns a directory on this node with the files of a job or an array that has ended.
	// The directory lasts for as long as any job is to read those files.
	Offer(ctx context.Context, j queue.Job) (dir string, _ error)
}

// Reader reads a job's directory, wherever that is. Local may still be called after Remote has failed.
type Reader struct {
	Local  func(dir string) error
	Remote func(*cluster.Peer) error
}

// Worker is the part of a [worker.Worker] that has the attempts' logs.
type Worker interface {
	Attempt(worker.ID) (*worker.Attempt, error)
	Running() []*worker.Attempt
	Remove(worker.ID) error
}

// NoWorker is the [Worker] of a node that only serves the API. It has no attempts.
type NoWorker struct{}

// Attempt implements [Worker].
func (NoWorker) Attempt(worker.ID) (*worker.Attempt, error) { return nil, worker.ErrNotFound }

// Running implements [Worker].
func (NoWorker) Running() []*worker.Attempt { return nil }

// Remove implements [Worker].
func (NoWorker) Remove(worker.ID) error { return nil }

// Config is what the parts of this package share.
type Config struct {
	Files  *files.Store
	Worker Worker
	Queue  *queue.Queue
	Peers  *cluster.Peers
	// Policy returns the one in force.
	Policy func() *policy.Policy
	Logger *slog.Logger
}
