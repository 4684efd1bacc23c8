package artifacts

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
)

// sweepCopies deletes the copies that have been unused for a while, unless a job is still to read them.
func sweepCopies(copies *cache, jobs *queue.Jobs) error {
	return copies.drop(func(name copyName, unused time.Duration) bool {
		return unused > cacheLife && (name.part != offeredPart || !mayBeRead(jobs, name.id))
	})
}

// mayBeRead is true after an error, too.
func mayBeRead(jobs *queue.Jobs, id string) bool {
	j, err := jobs.Get(id)
	if err != nil {
		return !errors.Is(err, queue.ErrNotFound)
	}
	hasReader, err := jobs.HasReader(j)
	return hasReader || err != nil
}

// sweepMerged deletes the merged inputs of the jobs that have ended.
func sweepMerged(local *files.Store, jobs *queue.Jobs) error {
	return local.SweepMerged(func(reader string) (hasEnded bool, _ error) {
		j, err := jobs.Get(reader)
		if errors.Is(err, queue.ErrNotFound) {
			return true, nil
		}
		return err == nil && j.Ended(), err
	})
}

// sweepArchive deletes the uploads and inputs that no job has taken.
func sweepArchive(ctx context.Context, bucket *archive.Archive, inUse func(id string) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 10*archiveTimeout)
	defer cancel()
	return errors.Join(sweepUploads(ctx, bucket), sweepInputs(ctx, bucket, inUse))
}

// sweepUploads deletes the uploads in the archive that have had no PUT for [files.UploadLife].
func sweepUploads(ctx context.Context, bucket *archive.Archive) error {
	lastPut := map[string]time.Time{}
	for object, err := range bucket.List(ctx, "uploads/") {
		if err != nil {
			return err
		}
		prefix := path.Dir(object.Key) + "/"
		if object.ModTime.After(lastPut[prefix]) {
			lastPut[prefix] = object.ModTime
		}
	}
	var err error
	for prefix, last := range lastPut {
		if time.Since(last) > files.UploadLife {
			err = errors.Join(err, bucket.DeleteAll(ctx, prefix))
		}
	}
	return err
}

// sweepInputs deletes the inputs of the submits that a crash cut short. It looks at each only during its first day.
func sweepInputs(ctx context.Context, bucket *archive.Archive, inUse func(id string) (bool, error)) error {
	for object, err := range bucket.List(ctx, "inputs/") {
		if err != nil {
			return err
		}
		age := time.Since(object.ModTime)
		if age < files.UploadLife || age > 24*time.Hour {
			continue
		}
		id, _, _ := strings.Cut(path.Base(object.Key), ".")
		used, err := inUse(id)
		if err == nil && !used {
			err = bucket.Delete(ctx, object.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
