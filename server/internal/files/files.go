// Package files keeps what goes into jobs and what comes out of them. In the state directory:
//
//	uploads/partial/X     a PUT that is under way, to an upload or a running job, or an upload that is being deleted
//	uploads/USER/NAME     an upload, which holds only whole files; USER is a hash
//	inputs/UUID           a job's inputs: hard links to an upload's files, which never change
//	files/UUID            a job's directory, or an array's, which is never given to a job
//	files/UUID/INDEX      a member's
//	merged/UUID/ID        what a job sees of an array whose members ran in several retries: hard links to their files
//
// Only jobd writes to uploads and inputs, so it reaches those by path. A job may be changing its
// directory at any time, so that is read only through [os.Root], and written to only by a [Delivery].
//
// A job's id is a UUID, or UUID.INDEX for a member of an array.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/singleflight"

	"github.com/jobd/jobd/worker"
)

// The text of these errors is fit for a client.
var (
	ErrNoUpload = errors.New("no such upload")
	ErrNoFile   = errors.New("no such file")
	ErrInvalid  = errors.New("invalid transfer")
	ErrLimit    = errors.New("over a limit")
)

// Store is jobs' directories and inputs on this node's disk. It is safe for concurrent use.
type Store struct {
	// Uploads has the files that users have sent and that no job has taken.
	Uploads *Uploads

	files, inputs, merged string // the directories
	portable              portableDirs
	merging               singleflight.Group // by directory
	turns                 sync.Map           // from a user to a channel that holds a token for each archive being sent
}

// Open makes the directories, and clears what was half written.
func Open(stateDir string) (*Store, error) {
	state, err := filepath.Abs(stateDir)
	if err != nil {
		return nil, err
	}
	uploads, err := openUploads(filepath.Join(state, "uploads"))
	if err != nil {
		return nil, err
	}
	s := &Store{
		Uploads: uploads,
		files:   filepath.Join(state, "files"),
		inputs:  filepath.Join(state, "inputs"),
		merged:  filepath.Join(state, "merged"),
	}
	for _, dir := range []string{s.files, s.inputs, s.merged} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	// Taking the backup lock makes its file. That must happen now, since jobs must be removable on a full disk.
	if err := s.Deleting(func() error { return nil }); err != nil {
		return nil, err
	}
	return s, Sync(state)
}

// Dir returns the path of a job's directory, or an array's.
func (s *Store) Dir(id string) string {
	job, index, _ := strings.Cut(id, ".")
	return filepath.Join(s.files, job, index)
}

// Prepare returns a directory for a job's next attempt, with nothing of an earlier one in it. It has a
// copy of the directory inputs, unless that is empty.
func (s *Store) Prepare(id, inputs string) (string, error) {
	dir := s.Dir(id)
	if err := s.makeEmptyJobDir(dir); err != nil {
		return dir, err
	}
	if inputs == "" {
		return dir, nil
	}
	err := copyTree(inputs, dir, copyKeepingLinks())
	if err != nil {
		_ = worker.RemoveDir(dir) // the half-made copy may be what filled the disk
	}
	return dir, err
}

// makeEmptyJobDir replaces any directory that an earlier attempt left.
func (s *Store) makeEmptyJobDir(dir string) error {
	err := s.makeJobDir(dir)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	s.portable.forget(dir)
	if err := worker.RemoveDir(dir); err != nil {
		return err
	}
	return s.makeJobDir(dir)
}

// Offer returns the directory of a job or an array that has ended, which is empty if it never ran.
func (s *Store) Offer(id string) (dir string, err error) {
	dir = s.Dir(id)
	err = s.makeJobDir(dir)
	if errors.Is(err, fs.ErrExist) {
		return dir, nil
	}
	return dir, err
}

// makeJobDir makes a job's directory. For an array's first member, it makes the array's too.
func (s *Store) makeJobDir(dir string) error {
	err := makeDir(dir, 0o755)
	array := filepath.Dir(dir)
	if errors.Is(err, fs.ErrNotExist) && array != s.files {
		err = makeDir(array, 0o755)
		if err == nil || errors.Is(err, fs.ErrExist) {
			err = makeDir(dir, 0o755)
		}
	}
	return err
}

// Share gives a new job the inputs of another, and syncs them.
func (s *Store) Share(fromID, toID string) error {
	err := s.keep(s.InputsDir(fromID), toID)
	if errors.Is(err, fs.ErrNotExist) {
		return NoInputs(fromID)
	}
	return err
}

// SharePart is Share for one directory at the top of those inputs.
func (s *Store) SharePart(fromID, name, toID string) error {
	dir, err := Part(s.InputsDir(fromID), name)
	if err != nil {
		return err
	}
	return s.keep(dir, toID)
}

// Part returns the path of a directory at the top of some inputs. It refuses a link, which could lead anywhere.
func Part(inputs, name string) (string, error) {
	dir := filepath.Join(inputs, name)
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() || filepath.Dir(dir) != filepath.Clean(inputs) {
		return "", fmt.Errorf("%w: the upload has no directory %.70q", ErrNoFile, name)
	}
	return dir, nil
}

// PartSize is how much a directory at the top of some inputs holds.
type PartSize struct {
	Bytes   int64
	Entries int
}

// SizeOfPart measures the directory that [Part] returns.
func SizeOfPart(inputs, name string) (size PartSize, _ error) {
	dir, err := Part(inputs, name)
	if err != nil {
		return size, err
	}
	size.Bytes, err = SizeOf(dir)
	return size, errors.Join(err, visitTree(dir, func(string, fs.FileInfo) error {
		size.Entries++
		return nil
	}))
}

// Adopt makes a user's upload the inputs of a job, and syncs them. The upload stays as it is.
func (s *Store) Adopt(user, upload, jobID string) error {
	return s.Uploads.read(user, upload, func(dir string) error { return s.keep(dir, jobID) })
}

// NoInputs returns the [ErrNoFile] for a job's inputs.
func NoInputs(id string) error {
	return fmt.Errorf("%w: the inputs of job %s are gone; submit it anew", ErrNoFile, id)
}

// keep makes a tree a job's inputs.
func (s *Store) keep(from, id string) error {
	dir := s.InputsDir(id)
	if err := makeDir(dir, 0o755); err != nil {
		return diskError(err)
	}
	err := copyTree(from, dir, linkFile)
	if err == nil {
		err = errors.Join(SyncTree(dir), Sync(s.inputs))
	}
	if err != nil {
		_ = worker.RemoveDir(dir) // after an error, the next Sweep removes it
	}
	return diskError(err)
}

// Remove deletes the files and inputs of a job or an array, if it has any.
func (s *Store) Remove(jobID string) error {
	if jobID == "" || strings.ContainsAny(jobID, "./") {
		return fmt.Errorf("%w: %q is not the id of a whole job", ErrInvalid, jobID)
	}
	s.portable.forgetAll(s.Dir(jobID))
	return errors.Join(worker.RemoveDir(s.Dir(jobID)), worker.RemoveDir(s.InputsDir(jobID)), worker.RemoveDir(filepath.Join(s.merged, jobID)))
}

// Sweep removes the inputs that belong to no job. It must not run beside a submit.
func (s *Store) Sweep(exists func(jobID string) (bool, error)) error {
	jobs, err := os.ReadDir(s.inputs)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		found, err := exists(job.Name())
		if err == nil && !found {
			err = worker.RemoveDir(filepath.Join(s.inputs, job.Name()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// SizeOf returns the disk space that a directory of inputs takes. A file with several names counts once.
func SizeOf(dir string) (bytes int64, _ error) {
	var links hardLinks
	err := visitTree(dir, func(path string, info fs.FileInfo) error {
		if info.Mode().IsRegular() && links.earlier("", path, info) == "" {
			bytes += min(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512)
		}
		return nil
	})
	return bytes, err
}

// Entry is a regular file.
type Entry struct {
	Path string
	Size int64
}

// Entries lists the regular files in a directory of inputs, by path.
func Entries(dir string) (entries []Entry, _ error) {
	err := visitTree(dir, func(path string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			entries = append(entries, Entry{path[len(dir)+1:], info.Size()})
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, err
}
