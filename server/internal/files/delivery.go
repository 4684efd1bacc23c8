package files

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Delivery is files on their way into a running job.
//
// They are unpacked, synced and given to the job's account in a directory that no job can reach. Only renames then touch
// the job's directory, each into a descriptor that was opened one name at a time with no link followed. So nothing that
// the job has made is ever opened for writing, and a link or a FIFO under a file's name is replaced.
type Delivery struct{ put *put }

// Receive stages a body, which is a tar archive if the file has no name. Until [Delivery.Close] it counts toward the
// user's uploads, of which limit bounds the bytes.
func (s *Uploads) Receive(user string, limit int64, file File, body io.Reader) (*Delivery, error) {
	p, err := s.beginPut(Target{User: user, Name: rand.Text(), Limit: limit})
	if err != nil {
		return nil, err
	}
	err = p.unpack(func(u *unpacker) error {
		if file.Name == "" {
			return u.addAll(body)
		}
		return u.addOne(file, body)
	})
	if err == nil {
		err = SyncTree(p.dir)
	}
	if err != nil {
		p.end()
		return nil, diskError(err)
	}
	return &Delivery{put: p}, nil
}

// Close deletes what has not been moved.
func (d *Delivery) Close() { d.put.end() }

// Bytes returns the size of all its files.
func (d *Delivery) Bytes() int64 { return d.put.charged.bytes }

// Path returns its one file, or else the deepest directory that holds all of it.
func (d *Delivery) Path() string {
	name := "."
	for {
		entries, err := os.ReadDir(filepath.Join(d.put.dir, name))
		if err != nil || len(entries) != 1 {
			return name
		}
		name = path.Join(name, entries[0].Name())
		if !entries[0].IsDir() {
			return name
		}
	}
}

// JobDir is the open directory of a running job.
type JobDir struct {
	fd    int
	owner Owner
}

// OpenJobDir opens the directory of a job that has been launched, and so belongs to the job's account.
func OpenJobDir(dir string) (*JobDir, error) {
	fd, owner, err := openStep(unix.AT_FDCWD, dir)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	if owner.UID == 0 {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("%w: the job's directory belongs to root, so nothing is copied into it", ErrInvalid)
	}
	return &JobDir{fd: fd, owner: owner}, nil
}

// Close closes the directory.
func (j *JobDir) Close() { _ = unix.Close(j.fd) }

// openStep opens one name, if that is a directory and no link to one.
func openStep(parent int, name string) (fd int, _ Owner, err error) {
	fd, err = unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, Owner{}, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		_ = unix.Close(fd)
		return -1, Owner{}, err
	}
	return fd, Owner{UID: int(stat.Uid), GID: int(stat.Gid)}, nil
}

// Growth returns how much more of the disk the job would take with the delivery. It refuses one that does not fit
// among what the job has now, so that unless the job interferes, all of it is moved or none.
func (d *Delivery) Growth(ctx context.Context, to *JobDir) (int64, error) {
	growth, err := SpaceOf(ctx, d.put.dir)
	if err != nil {
		return 0, err
	}
	err = d.match(ctx, to.owner, to.fd, ".", func(parent int, name string) error {
		var old unix.Stat_t
		exists := unix.Fstatat(parent, path.Base(name), &old, unix.AT_SYMLINK_NOFOLLOW) == nil
		if exists && old.Mode&unix.S_IFMT == unix.S_IFDIR {
			return misfit(name, unix.EISDIR)
		}
		if exists && old.Nlink == 1 {
			growth -= old.Blocks * 512
		}
		return nil
	})
	return growth, err
}

// MoveTo gives the files to the job. Each appears whole, in place of anything but a directory that has its name.
func (d *Delivery) MoveTo(ctx context.Context, to *JobDir) error {
	err := visitTree(d.put.dir, func(staged string, _ fs.FileInfo) error {
		if staged == d.put.dir { // which stays jobd's own, and so keeps the account out
			return nil
		}
		return os.Lchown(staged, to.owner.UID, to.owner.GID)
	})
	if err != nil {
		return diskError(err)
	}
	return d.match(ctx, to.owner, to.fd, ".", func(parent int, name string) error {
		return misfit(name, unix.Renameat(unix.AT_FDCWD, filepath.Join(d.put.dir, name), parent, path.Base(name)))
	})
}

// placer is called for a staged path, with the job's directory that is to hold it.
type placer func(parent int, name string) error

// match goes down the directories that both the delivery and the job have, from dir. It calls place with each other
// staged entry that it meets: a file, a link, or a directory with all that is in it.
func (d *Delivery) match(ctx context.Context, owner Owner, parent int, dir string, place placer) error {
	entries, err := os.ReadDir(filepath.Join(d.put.dir, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		name := path.Join(dir, entry.Name())
		if entry.IsDir() {
			err = d.matchDir(ctx, owner, parent, name, place)
		} else {
			err = place(parent, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *Delivery) matchDir(ctx context.Context, owner Owner, parent int, name string, place placer) error {
	fd, has, err := openStep(parent, path.Base(name))
	if errors.Is(err, unix.ENOENT) {
		return place(parent, name)
	}
	if err != nil {
		return misfit(name, err)
	}
	defer unix.Close(fd)
	// jobd is root, and must not replace files in another account's directory that the job has moved here.
	if has.UID != owner.UID {
		return badEntry(name, "belongs to another account than the job's")
	}
	return d.match(ctx, owner, fd, name, place)
}

// misfit says in words for a client why a name cannot go into a job's directory.
func misfit(name string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case unix.ENOTDIR, unix.ELOOP:
		return badEntry(name, "is a file or a link in the job's directory, where a directory is needed; links are never followed")
	case unix.EISDIR:
		return badEntry(name, "is a directory in the job's directory, and no file replaces one")
	case unix.ENOENT, unix.ENOTEMPTY, unix.EEXIST:
		return badEntry(name, "or its directory was changed by the job during the copy")
	case unix.EXDEV:
		return badEntry(name, "would be on another filesystem than the server's uploads")
	case unix.EACCES, unix.EPERM, unix.EBUSY, unix.EMLINK, unix.EROFS:
		return badEntry(name, "cannot be written: "+errno.Error())
	default:
		return diskError(err)
	}
}

// SpaceOf returns the disk space that is taken beneath a directory, which a job may be changing.
func SpaceOf(ctx context.Context, dir string) (bytes int64, _ error) {
	var links hardLinks
	err := Whole(dir).walk(ctx, func(e found) error {
		counted := e.path == "." || (e.info.Mode().IsRegular() && links.earlier("", e.path, e.info) != "")
		if !counted {
			bytes += e.info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes, err
}
