package artifacts

import (
	"context"
	"path/filepath"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
)

// Storage is where this server keeps jobs' files.
type Storage struct {
	Inputs  Inputs
	Results Results

	files   *files.Store
	jobs    *queue.Jobs
	archive *archived
}

// NewLocalStorage returns the storage of a standalone server, which has everything on its own disk.
func NewLocalStorage(config Config) *Storage {
	return &Storage{
		Inputs:  localInputs{config.Files},
		Results: localResults{config.Files},
		files:   config.Files,
		jobs:    config.Queue.Jobs,
		archive: &archived{files: config.Files, cache: &cache{}},
	}
}

// NewSharedStorage returns the storage of a cluster's node. bucket is nil if the cluster has no archive.
// Copies of what is elsewhere are kept in the state directory.
func NewSharedStorage(config Config, bucket *archive.Archive, stateDir string) (*Storage, error) {
	copies, err := openCache(filepath.Join(stateDir, "copies"))
	if err != nil {
		return nil, err
	}
	shared := &archived{bucket: bucket, files: config.Files, cache: copies}
	return &Storage{
		Inputs:  sharedInputs{shared},
		Results: &sharedResults{config: config, archive: shared},
		files:   config.Files,
		jobs:    config.Queue.Jobs,
		archive: shared,
	}, nil
}

// Remove deletes the files and inputs of a job or an array, here and in the archive.
func (s *Storage) Remove(ctx context.Context, id string) error {
	if err := s.files.Remove(id); err != nil {
		return err
	}
	return s.archive.remove(ctx, id)
}

// InputDir returns the directory that a job sees as $JOB_INPUTS/ID, for an id of its input_from.
func (s *Storage) InputDir(ctx context.Context, reader job.Spec, id string) (string, error) {
	suppliers := reader.SuppliersOf(id)
	if len(suppliers) > 1 {
		return s.files.Merge(job.RootID(reader.ID), id, func() (map[int64]string, error) { return s.locateMembers(ctx, suppliers) })
	}
	supplier, err := s.jobs.Get(suppliers[0])
	if err != nil {
		return "", err
	}
	return s.Results.Offer(ctx, supplier)
}

// locateMembers returns, by a member's index, the directory of the array that has that member's result.
func (s *Storage) locateMembers(ctx context.Context, arrayIDs []string) (map[int64]string, error) {
	var arrays []queue.Job
	var dirs []string
	for _, id := range arrayIDs {
		array, err := s.jobs.Get(id)
		if err != nil {
			return nil, err
		}
		dir, err := s.Results.Offer(ctx, array)
		if err != nil {
			return nil, err
		}
		arrays = append(arrays, array)
		dirs = append(dirs, dir)
	}
	sources, err := s.jobs.Retries().MemberSources(arrays)
	located := map[int64]string{}
	for index, source := range sources {
		located[index] = dirs[source]
	}
	return located, err
}
