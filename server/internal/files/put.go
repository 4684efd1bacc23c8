package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/go-units"

	"github.com/jobd/jobd/worker"
)

// Target is an upload to add to.
type Target struct {
	User, Name string
	// Limit is how many bytes the user may have staged, in all their uploads. 0 is unlimited.
	Limit int64
	// Elsewhere is how much of that is not on this disk.
	Elsewhere int64
}

// put is one addition to an upload. It fills a directory of its own, which joins the upload only
// once it is whole and synced.
type put struct {
	uploads   *Uploads
	upload    *upload // nil for a copy from another node, which counts toward no limit
	limit     int64
	elsewhere int64
	longest   int // path or link
	dir       string
	charged   usage
}

func (s *Uploads) put(to Target, fill func(*unpacker) error) error {
	p, err := s.beginPut(to)
	if err != nil {
		return err
	}
	defer p.end()
	if err := p.unpack(fill); err != nil {
		return diskError(err)
	}
	return diskError(p.commit())
}

// beginPut counts one more PUT against its user's limits, and makes the upload if that is new.
func (s *Uploads) beginPut(to Target) (*put, error) {
	if err := CheckName(to.Name); err != nil {
		return nil, err
	}
	key := UserKey(to.User)
	s.mu.Lock()
	defer s.mu.Unlock()
	user := s.stagingOf(key)
	u := user.uploads[to.Name]
	switch {
	case user.puts >= MaxUploads:
		return nil, fmt.Errorf("%w: you are already sending %d uploads; wait for one to end", ErrLimit, MaxUploads)
	case u == nil && len(user.uploads) >= MaxUploads:
		return nil, ErrTooManyUploads
	case u == nil:
		u = s.add(key, to.Name)
	}
	user.puts++
	u.puts++
	return &put{
		uploads:   s,
		upload:    u,
		limit:     to.Limit,
		elsewhere: to.Elsewhere,
		longest:   maxPath,
		dir:       filepath.Join(s.partial(), rand.Text()),
	}, nil
}

// TooLarge returns the error for passing a [Target.Limit].
func TooLarge(limit int64) error {
	return fmt.Errorf("%w: your uploads that no job has taken would be larger than %s (the server's --max-upload); send less, or wait an hour for unused ones to expire", ErrLimit, units.BytesSize(float64(limit)))
}

// charge counts what is about to be written.
func (p *put) charge(more usage) error {
	if p.upload == nil {
		return nil
	}
	p.uploads.mu.Lock()
	defer p.uploads.mu.Unlock()
	u := p.upload
	switch {
	case p.limit > 0 && more.bytes > p.limit-p.elsewhere-u.owner.bytes:
		return TooLarge(p.limit)
	case more.bytes > math.MaxInt64-u.owner.bytes:
		return ErrDiskFull
	case u.stored.entries+u.arriving.entries+more.entries > p.uploads.maxEntries:
		return fmt.Errorf("%w: an upload can hold %d files, directories and links; send an archive for the job to unpack", ErrLimit, p.uploads.maxEntries)
	}
	p.charged.add(more)
	p.upload.arriving.add(more)
	p.upload.owner.bytes += more.bytes
	return nil
}

// end gives back the charges, and forgets an upload that has come to nothing.
func (p *put) end() {
	_ = worker.RemoveDir(p.dir) // after an error, the next start removes it
	p.uploads.mu.Lock()
	defer p.uploads.mu.Unlock()
	u := p.upload
	u.arriving.add(p.charged.negated())
	u.owner.bytes -= p.charged.bytes
	u.owner.puts--
	u.puts--
	if u.puts == 0 && u.used.IsZero() && u.listed() {
		delete(u.owner.uploads, filepath.Base(u.dir))
	}
}

// commit syncs what has arrived, and moves it into the upload.
func (p *put) commit() error {
	if err := SyncTree(p.dir); err != nil {
		return err
	}
	u := p.upload
	u.tree.Lock()
	defer u.tree.Unlock()
	p.uploads.mu.Lock()
	listed := u.listed()
	first := u.used.IsZero()
	p.uploads.mu.Unlock()
	switch {
	case !listed:
		return fmt.Errorf("%w: %q was deleted, or taken by a job, while this was being sent", ErrNoUpload, filepath.Base(u.dir))
	case first:
		return p.create()
	}
	if err := checkMerge(p.dir, u.dir, ""); err != nil {
		return err
	}
	var gain usage
	defer func() { p.record(gain) }()
	return errors.Join(merge(p.dir, u.dir, &gain), setTime(u.dir, time.Now()))
}

// create makes the upload from its first PUT.
func (p *put) create() error {
	user := filepath.Dir(p.upload.dir)
	gain, err := measure(p.dir)
	if err := errors.Join(err, os.MkdirAll(user, 0o700), setTime(p.dir, time.Now())); err != nil {
		return err
	}
	if err := os.Rename(p.dir, p.upload.dir); err != nil {
		return err
	}
	p.record(usage{gain.bytes, gain.entries - 1}) // the directory itself is no entry
	return errors.Join(Sync(user), Sync(p.uploads.dir))
}

// record counts what has joined the upload, in place of the charges.
func (p *put) record(gain usage) {
	p.uploads.mu.Lock()
	defer p.uploads.mu.Unlock()
	u := p.upload
	u.stored.add(gain)
	u.arriving.add(p.charged.negated())
	u.owner.bytes += gain.bytes - p.charged.bytes
	u.used = time.Now()
	p.charged = usage{}
}

func measure(path string) (total usage, _ error) {
	err := visitTree(path, func(_ string, info fs.FileInfo) error {
		total.add(usageOf(info))
		return nil
	})
	return total, err
}

// checkMerge finds, before anything is moved, a directory that would replace something else, or be replaced.
func checkMerge(from, to, dir string) error {
	entries, err := os.ReadDir(filepath.Join(from, dir))
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		old, missing := os.Lstat(filepath.Join(to, name))
		if missing == nil && old.IsDir() != entry.IsDir() {
			return clash(name)
		}
		if missing == nil && old.IsDir() {
			if err := checkMerge(from, to, name); err != nil {
				return err
			}
		}
	}
	return err
}

func clash(name string) error {
	return badEntry(name, "would be both a directory and a file or link; links are stored, but never followed")
}

// merge moves what is in one directory into another. It replaces files by renaming, so that the links which jobs have to
// the old ones stay as they are.
func merge(from, to string, gain *usage) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := mergeEntry(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), gain); err != nil {
			return err
		}
	}
	return Sync(to)
}

// mergeEntry moves a file or a tree into an upload, in place of any file of that name, and adds the change in size to gain.
func mergeEntry(from, to string, gain *usage) error {
	var old usage
	info, err := os.Lstat(to)
	if err == nil && info.IsDir() {
		return merge(from, to, gain)
	}
	if err == nil {
		old = usageOf(info)
	}
	moved, err := measure(from)
	if err == nil {
		err = os.Rename(from, to)
	}
	if err == nil {
		gain.add(usage{moved.bytes - old.bytes, moved.entries - old.entries})
	}
	return err
}
