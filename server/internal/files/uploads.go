package files

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/jobd/jobd/worker"
)

const (
	maxEntries = 100_000 // of one upload
	// MaxUploads bounds those of one user, and their PUTs under way.
	MaxUploads = 256
	// UploadLife is how long one is kept unused.
	UploadLife = time.Hour
)

var validName = regexp.MustCompile(`^[\w-]{1,64}$`)

// ErrTooManyUploads is the error for one past [MaxUploads].
var ErrTooManyUploads = fmt.Errorf("%w: you have %d uploads that no job has taken; submit or delete one, or wait an hour for them to expire", ErrLimit, MaxUploads)

// CheckName says why a text cannot name an upload.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%w: %.70q cannot name an upload; give up to 64 letters, digits, hyphens and underscores", ErrInvalid, name)
	}
	return nil
}

// usage is the size of an upload. A sparse or a linked file counts at its full size, which is the same on every file system.
type usage struct{ bytes, entries int64 }

func usageOf(info fs.FileInfo) usage {
	if info.Mode().IsRegular() {
		return usage{bytes: info.Size(), entries: 1}
	}
	return usage{entries: 1}
}

func (u *usage) add(more usage) {
	u.bytes += more.bytes
	u.entries += more.entries
}

func (u usage) negated() usage { return usage{bytes: -u.bytes, entries: -u.entries} }

// Uploads keeps each user's uploads, and holds them to their limits. It is safe for concurrent use.
type Uploads struct {
	dir        string
	maxEntries int64                   // of one upload
	room       func(bytes int64) error // checks that the disk can take so much more

	mu    sync.Mutex          // guards users, and the counts in them and in their uploads
	users map[string]*staging // by [UserKey]
}

// openUploads clears what was half written, and counts the uploads from before a restart.
func openUploads(dir string) (*Uploads, error) {
	s := &Uploads{
		dir:        dir,
		maxEntries: maxEntries,
		room:       func(bytes int64) error { return checkRoom(dir, bytes) },
		users:      map[string]*staging{},
	}
	if err := worker.RemoveDir(s.partial()); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.partial(), 0o700); err != nil {
		return nil, err
	}
	return s, s.load()
}

// staging is what one user has uploaded.
type staging struct {
	uploads map[string]*upload
	bytes   int64
	puts    int
}

// upload is one named set of files.
type upload struct {
	owner    *staging
	dir      string
	stored   usage
	arriving usage // by PUTs under way
	puts     int
	used     time.Time // zero until a PUT has succeeded

	tree sync.Mutex // held while dir is read or changed, and taken before Uploads.mu
}

// listed reports whether it has not been dropped. The caller holds Uploads.mu.
func (u *upload) listed() bool { return u.owner.uploads[filepath.Base(u.dir)] == u }

// UserKey returns a user's name as a directory's.
func UserKey(user string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(user))) }

func (s *Uploads) partial() string { return filepath.Join(s.dir, "partial") }

// stagingOf needs s.mu, as do add and find.
func (s *Uploads) stagingOf(key string) *staging {
	if s.users[key] == nil {
		s.users[key] = &staging{uploads: map[string]*upload{}}
	}
	return s.users[key]
}

func (s *Uploads) add(key, name string) *upload {
	u := &upload{owner: s.stagingOf(key), dir: filepath.Join(s.dir, key, name)}
	u.owner.uploads[name] = u
	return u
}

func (s *Uploads) find(user, name string) *upload { return s.stagingOf(UserKey(user)).uploads[name] }

// read calls use with an upload's directory, which does not change meanwhile.
func (s *Uploads) read(user, name string, use func(dir string) error) error {
	s.mu.Lock()
	u := s.find(user, name)
	s.mu.Unlock()
	if u == nil {
		return NoUpload(name)
	}
	u.tree.Lock()
	defer u.tree.Unlock()
	if err := s.markUsed(u); err != nil {
		return err
	}
	return use(u.dir)
}

// load counts the uploads that are on disk.
func (s *Uploads) load() error {
	dirs, err := fs.Glob(os.DirFS(s.dir), "*/*")
	for _, dir := range dirs {
		u := s.add(filepath.Dir(dir), filepath.Base(dir))
		err = errors.Join(err, visitTree(u.dir, func(path string, info fs.FileInfo) error {
			if path == u.dir {
				u.used = info.ModTime()
			} else {
				u.stored.add(usageOf(info))
			}
			return nil
		}))
		u.owner.bytes += u.stored.bytes
	}
	return err
}

// NoUpload returns the [ErrNoUpload] for a name.
func NoUpload(name string) error {
	return fmt.Errorf("%w: %.70q was never sent, was taken by another job, or was dropped after an hour unused; upload the files again", ErrNoUpload, name)
}

func (s *Uploads) markUsed(u *upload) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := filepath.Base(u.dir)
	switch {
	case !u.listed():
		return NoUpload(name)
	case u.puts > 0:
		return fmt.Errorf("%w: the upload %q is still being written; submit the job when each PUT has been answered", ErrInvalid, name)
	}
	u.used = time.Now()
	return nil
}

// Discard deletes an upload, if there is one. A PUT to it that is under way then fails.
func (s *Uploads) Discard(user, upload string) error {
	s.mu.Lock()
	u := s.find(user, upload)
	s.mu.Unlock()
	if u == nil {
		return nil
	}
	return s.drop(u, func() bool { return true })
}

// Expire deletes the uploads that have not been used for an hour.
func (s *Uploads) Expire() (err error) {
	stale := func(u *upload) bool { return u.puts == 0 && time.Since(u.used) > UploadLife }
	var found []*upload
	s.mu.Lock()
	for _, user := range s.users {
		for _, u := range user.uploads {
			if stale(u) {
				found = append(found, u)
			}
		}
	}
	s.mu.Unlock()
	for _, u := range found {
		err = errors.Join(err, s.drop(u, func() bool { return stale(u) }))
	}
	return err
}

// drop deletes an upload if due says so, which is called with s.mu held. It renames the upload first, so that a crash
// cannot leave a part of it.
func (s *Uploads) drop(u *upload, due func() bool) error {
	u.tree.Lock()
	defer u.tree.Unlock()
	s.mu.Lock()
	drop := u.listed() && due()
	empty := u.used.IsZero()
	if drop && empty {
		delete(u.owner.uploads, filepath.Base(u.dir))
	}
	s.mu.Unlock()
	if !drop || empty {
		return nil
	}
	trash := filepath.Join(s.partial(), rand.Text())
	if err := os.Rename(u.dir, trash); err != nil { // the disk is too full even for this
		trash = u.dir
	}
	err := worker.RemoveDir(trash)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(u.owner.uploads, filepath.Base(u.dir))
	u.owner.bytes -= u.stored.bytes
	return err
}

// Staged returns all of an upload.
func (s *Uploads) Staged(user, upload string) Source {
	return Whole(filepath.Join(s.dir, UserKey(user), upload))
}
