package artifacts

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
)

const (
	// maxParts bounds the PUTs that make up all of one user's uploads.
	maxParts = 2000
	// inputsPart names the copy of a job's inputs.
	inputsPart = "inputs"
)

// sharedInputs is the [Inputs] of a cluster. Each PUT to an upload becomes one object in the archive, called a part,
// so the next PUT may come to any node. A part's name begins with the number of parts that came before it.
type sharedInputs struct{ archive *archived }

func uploadPrefix(user, upload string) string {
	return path.Join("uploads", files.UserKey(user), upload) + "/"
}

// isFinished is false for an object that is still being written to a directory.
func isFinished(object archive.Object) bool { return strings.HasSuffix(object.Key, ".tar") }

func (s sharedInputs) checkUpload(name string) error {
	if !s.archive.exists() {
		return ErrNoArchive
	}
	return files.CheckName(name)
}

// Stage first unpacks the PUT on this node, which checks it.
func (s sharedInputs) Stage(ctx context.Context, to files.Target, put func(files.Target) error) error {
	if err := s.checkUpload(to.Name); err != nil {
		return err
	}
	prefix := uploadPrefix(to.User, to.Name)
	before, err := s.uploadsOf(ctx, to.User)
	switch {
	case err != nil:
		return err
	case before.partsByPrefix[prefix] == 0 && len(before.partsByPrefix) >= files.MaxUploads:
		return files.ErrTooManyUploads
	case before.parts >= maxParts:
		return fmt.Errorf("%w: in a cluster your uploads can come in %d parts; send the files as one tar archive", files.ErrLimit, maxParts)
	}

	scratch := files.Target{User: to.User, Name: rand.Text(), Limit: to.Limit, Elsewhere: before.bytes}
	defer s.archive.files.Uploads.Discard(scratch.User, scratch.Name) //nolint:errcheck // or else it expires
	if err := put(scratch); err != nil {
		return err
	}
	key := fmt.Sprintf("%s%06d-%s.tar", prefix, before.partsByPrefix[prefix], scratch.Name)
	if err := pack(ctx, s.archive.bucket, key, s.archive.files.Uploads.Staged(scratch.User, scratch.Name), 0); err != nil {
		return err
	}

	// Other parts may have come meanwhile, through any node, and may together be past the limit.
	after, err := s.uploadsOf(ctx, to.User)
	othersCame := after.parts > before.parts+1
	if err == nil && othersCame && to.Limit > 0 && after.bytes > to.Limit {
		err = files.TooLarge(to.Limit)
	}
	if err != nil {
		return errors.Join(err, s.archive.bucket.Delete(context.WithoutCancel(ctx), key))
	}
	return nil
}

// uploads is all that one user has uploaded.
type uploads struct {
	partsByPrefix map[string]int
	parts         int
	bytes         int64
}

func (s sharedInputs) uploadsOf(ctx context.Context, user string) (uploads, error) {
	all := uploads{partsByPrefix: map[string]int{}}
	for object, err := range s.archive.bucket.List(ctx, uploadPrefix(user, "")) {
		if err != nil {
			return all, err
		}
		if isFinished(object) {
			all.partsByPrefix[path.Dir(object.Key)+"/"]++
			all.parts++
			all.bytes += object.Size
		}
	}
	return all, nil
}

func (s sharedInputs) Discard(ctx context.Context, user, upload string) error {
	if s.checkUpload(upload) != nil {
		return nil //nolint:nilerr // there can be no such upload
	}
	return s.archive.bucket.DeleteAll(ctx, uploadPrefix(user, upload))
}

func (s sharedInputs) Adopt(ctx context.Context, user, upload, id string) error {
	if !s.archive.exists() {
		return ErrNoArchive
	}
	if files.CheckName(upload) != nil {
		return files.NoUpload(upload)
	}
	assemble := func(dir string) error { return s.assemble(ctx, uploadPrefix(user, upload), dir) }
	keep := func(dir string) error { return ArchiveInputs(ctx, s.archive.bucket, id, dir) }
	err := s.archive.cache.with(ctx, copyName{id, inputsPart}, assemble, keep)
	if errors.Is(err, archive.ErrMissing) {
		return files.NoUpload(upload)
	}
	return err
}

// assemble unpacks an upload's parts in order. It returns [archive.ErrMissing] if there are none, or if some have gone.
func (s sharedInputs) assemble(ctx context.Context, prefix, dir string) error {
	unpacked := 0
	for object, err := range s.archive.bucket.List(ctx, prefix) {
		if err != nil {
			return err
		}
		if !isFinished(object) {
			continue
		}
		// A PUT may have ended after the parts before it were deleted.
		followsAGap := path.Base(object.Key) > fmt.Sprintf("%06d.", unpacked)
		if followsAGap {
			return archive.ErrMissing
		}
		if err := s.archive.unpack(ctx, object.Key, dir); err != nil {
			return err
		}
		unpacked++
	}
	if unpacked == 0 {
		return archive.ErrMissing
	}
	return nil
}

func (s sharedInputs) Share(ctx context.Context, fromID, toID string) error {
	return s.Read(ctx, job.RootID(fromID), func(dir string) error { return ArchiveInputs(ctx, s.archive.bucket, toID, dir) })
}

func (s sharedInputs) SharePart(ctx context.Context, fromID, name, toID string) error {
	return s.Read(ctx, fromID, func(all string) error {
		dir, err := files.Part(all, name)
		if err != nil {
			return err
		}
		return ArchiveInputs(ctx, s.archive.bucket, toID, dir)
	})
}

func (s sharedInputs) Read(ctx context.Context, id string, use func(string) error) error {
	if !s.archive.exists() {
		return ErrNoArchive
	}
	fill := func(dir string) error { return s.archive.unpack(ctx, inputsKey(id), dir) }
	err := s.archive.cache.with(ctx, copyName{id, inputsPart}, fill, use)
	if errors.Is(err, archive.ErrMissing) {
		return files.NoInputs(id)
	}
	return err
}
