package depot

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// patience keeps an archive that hangs from holding up the upkeep. A removal that it cuts short goes on later.
const patience = 30 * time.Second

// Shared is the depot of a cluster's node.
type Shared struct {
	Files *files.Store
	Queue *queue.Queue
	Peers *cluster.Peers
	// Archive is nil if the cluster has none.
	Archive *archive.Archive
	// Account returns the Unix account that a user's jobs have on this node.
	Account func(user string) (string, error)

	cache *cache
	swept time.Time // the archive; it belongs to Tidy
}

// Open makes it ready for use.
func (s *Shared) Open(stateDir string) (err error) {
	s.cache, err = openCache(filepath.Join(stateDir, "copies"))
	return err
}

func jobPrefix(id string) string {
	root, _, _ := strings.Cut(id, ".")
	return "jobs/" + root + "/"
}

// Remove implements [Depot].
func (s *Shared) Remove(ctx context.Context, id string) error {
	err := errors.Join(s.Files.Remove(id), s.cache.drop(func(copied, _ string, _ time.Duration) bool { return strings.HasPrefix(copied, id) }))
	if err != nil || s.Archive == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return errors.Join(s.Archive.Delete(ctx, inputsKey(id)), s.Archive.DeleteAll(ctx, jobPrefix(id)))
}

// Tidy implements [Depot].
func (s *Shared) Tidy(ctx context.Context) error {
	err := errors.Join(s.Files.Expire(), s.cache.drop(func(id, what string, unused time.Duration) bool {
		return unused > cacheLife && (what != offered || !s.stillRead(id))
	}))
	if s.Archive == nil || time.Since(s.swept) < files.UploadLife {
		return err
	}
	s.swept = time.Now()
	ctx, cancel := context.WithTimeout(ctx, 10*patience)
	defer cancel()
	return errors.Join(err, s.sweepUploads(ctx), s.sweepInputs(ctx))
}

func (s *Shared) stillRead(id string) bool {
	job, err := s.Queue.Find(id, "")
	if err != nil {
		return !errors.Is(err, queue.ErrNotFound)
	}
	read, err := s.Queue.Read(job)
	return read || err != nil
}

// Reach reads what another node has. If that has ended, the archive stands in for a node that does not answer.
func (s *Shared) Reach(ctx context.Context, node string, ended bool, remote func(*cluster.Peer) error, archived func() error) error {
	peer, err := s.Peers.Find(ctx, node)
	stored := ended && s.Archive != nil
	if asked := err == nil && (peer.Ready || !stored); asked {
		peer, err = nil, remote(peer)
	}
	if peer == nil && !errors.Is(err, cluster.ErrUnreachable) && !errors.Is(err, cluster.ErrRemoved) {
		return err
	}
	if stored {
		if err := archived(); !errors.Is(err, archive.ErrMissing) {
			return err
		} else if peer != nil {
			return remote(peer)
		}
	}
	switch {
	case stored:
		return fmt.Errorf("%w; it has not put this attempt in the archive", err)
	case ended:
		return fmt.Errorf("%w; without --archive, only it has the job's output and files", err)
	}
	return err
}
