package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/worker"
)

// archiveTimeout keeps an archive that hangs from holding up garbage collection. A removal that it cuts short goes on later.
const archiveTimeout = 30 * time.Second

// The parts of an attempt, as its objects in the archive and their copies are named.
const (
	logPart   = "log"
	filesPart = "files"
)

// errFilesLeftOut is the error for files that can never be archived.
var errFilesLeftOut = errors.New("its files stay only on its node")

func jobPrefix(id string) string { return "jobs/" + job.RootID(id) + "/" }

func attemptKey(id worker.ID, part string) string {
	return fmt.Sprintf("%s%v.%s.tar", jobPrefix(id.Job), id, part)
}

func inputsKey(id string) string { return "inputs/" + id + ".tar" }

// archived is what this server has in an archive, with its local copies of that.
// Without an archive it has nothing, and each read is an [archive.ErrMissing].
type archived struct {
	bucket *archive.Archive // or nil
	files  *files.Store
	cache  *cache
}

func (a *archived) exists() bool { return a.bucket != nil }

// putAttempt stores an attempt's log, unless log is nil, and with withFiles its job's directory.
func (a *archived) putAttempt(ctx context.Context, id worker.ID, log Exporter, withFiles bool, limit int64) error {
	var logErr, filesErr error
	var putting sync.WaitGroup
	if log != nil {
		putting.Go(func() { logErr = a.bucket.Put(ctx, attemptKey(id, logPart), log.Export) })
	}
	if withFiles {
		filesErr = pack(ctx, a.bucket, attemptKey(id, filesPart), files.Whole(a.files.Dir(id.Job)), limit)
	}
	putting.Wait()

	if errors.Is(filesErr, files.ErrLimit) || errors.Is(filesErr, files.ErrInvalid) || errors.Is(filesErr, files.ErrNoFile) {
		filesErr = fmt.Errorf("%w: %w", errFilesLeftOut, filesErr)
	}
	return cmp.Or(logErr, filesErr)
}

// hasLog reports whether an attempt's log is known to be in the archive.
func (a *archived) hasLog(ctx context.Context, id worker.ID) bool {
	if !a.exists() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
	defer cancel()
	found, _ := a.bucket.Has(ctx, attemptKey(id, logPart))
	return found
}

// readLog calls use with a copy of an attempt.
func (a *archived) readLog(ctx context.Context, id worker.ID, use func(*worker.Attempt) error) error {
	return a.readPart(ctx, id, logPart, func(dir string) error {
		attempt, err := worker.OpenExport(id, dir)
		if err != nil {
			return err
		}
		return use(attempt)
	})
}

func (a *archived) readPart(ctx context.Context, id worker.ID, part string, use func(dir string) error) error {
	if !a.exists() {
		return archive.ErrMissing
	}
	fill := func(dir string) error { return a.unpack(ctx, attemptKey(id, part), dir) }
	return a.cache.with(ctx, copyName{id.String(), part}, fill, use)
}

func (a *archived) unpack(ctx context.Context, key, dir string) error {
	return a.bucket.Get(ctx, key, func(r io.Reader) error { return a.files.Unpack(dir, r) })
}

// remove deletes all of a job or an array, and the copies of it.
func (a *archived) remove(ctx context.Context, id string) error {
	err := a.cache.drop(func(name copyName, _ time.Duration) bool { return strings.HasPrefix(name.id, id) })
	if err != nil || !a.exists() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
	defer cancel()
	return errors.Join(a.bucket.Delete(ctx, inputsKey(id)), a.bucket.DeleteAll(ctx, jobPrefix(id)))
}

// readElsewhere reads what another node has. If the attempt has ended, the archive stands in for a node that does not answer.
func (a *archived) readElsewhere(
	ctx context.Context, peers *cluster.Peers, node string, ended bool, fromPeer func(*cluster.Peer) error, fromArchive func() error,
) error {
	mayBeArchived := ended && a.exists()
	peer, err := peers.Find(ctx, node)
	// A node that has been silent lately would only make the reader wait, so the archive is tried first.
	askLater := err == nil && !peer.Ready && mayBeArchived
	if err == nil && !askLater {
		err = fromPeer(peer)
	}
	if !askLater && !IsNodeAway(err) {
		return err
	}

	if mayBeArchived {
		if err := fromArchive(); !errors.Is(err, archive.ErrMissing) {
			return err
		}
	}
	switch {
	case askLater:
		return fromPeer(peer)
	case mayBeArchived:
		return fmt.Errorf("%w; it has not put this attempt in the archive", err)
	case ended:
		return fmt.Errorf("%w; without --archive, only it has the job's output and files", err)
	}
	return err
}

// IsNodeAway reports whether an error says that a node is unreachable, or has been removed.
func IsNodeAway(err error) bool {
	return errors.Is(err, cluster.ErrUnreachable) || errors.Is(err, cluster.ErrRemoved)
}

// pack puts a source in the archive, unless it has more bytes than a limit that is not 0.
func pack(ctx context.Context, bucket *archive.Archive, key string, source files.Source, limit int64) error {
	return bucket.Put(ctx, key, func(w io.Writer) error {
		var tooLarge error
		err := source.WriteTar(ctx, func(size int64) io.Writer {
			if limit > 0 && size > limit {
				tooLarge = fmt.Errorf("%w: they are larger than the server's --max-upload", files.ErrLimit)
				return nil
			}
			return w
		})
		return errors.Join(err, tooLarge)
	})
}

// ArchiveInputs makes a directory the inputs of a job.
func ArchiveInputs(ctx context.Context, bucket *archive.Archive, id, dir string) error {
	return pack(ctx, bucket, inputsKey(id), files.Whole(dir), 0)
}
