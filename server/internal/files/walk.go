package files

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// batch is how many names of one directory are held at once.
const batch = 256

// found is an entry of a job's directory, as it was a moment ago.
type found struct {
	root  *os.Root
	local string // its path in root
	name  string // in the archive; "" for a directory of which only the contents are sent
	info  fs.FileInfo
}

// failed returns no error for an entry that has gone, as if the job had been a little quicker.
func (e found) failed(err error) error {
	if err = explain(e.name, err); errors.Is(err, ErrNoFile) {
		return nil
	}
	return err
}

type visitor func(found) error

// walk visits an entry and all that is in it. It follows none of the links that it finds.
func walk(ctx context.Context, e found, depth int, visit visitor) error {
	if depth > maxDepth {
		return fmt.Errorf("%w: %.200q is more than %d levels deep; fetch a directory further down, or have the job make an archive", ErrLimit, e.name, maxDepth)
	} else if err := ctx.Err(); err != nil {
		return err
	}
	if err := visit(e); err != nil || !e.info.IsDir() {
		return err
	}
	root, err := openDir(e.root, e.local)
	if err != nil {
		return e.failed(err)
	}
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return e.failed(err)
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return e.failed(err)
		}
		slices.Sort(names)
		for _, name := range names {
			child := found{root: root, local: name, name: path.Join(e.name, name)}
			if child.info, err = root.Lstat(name); err != nil {
				err = child.failed(err)
			} else {
				err = walk(ctx, child, depth+1, visit)
			}
			if err != nil {
				return err
			}
		}
	}
}

// openDir adds the last step because OpenRoot would wait on a FIFO in that place, but not in an earlier one.
func openDir(root *os.Root, name string) (*os.Root, error) { return root.OpenRoot(name + "/.") }

// openFile does not wait, whatever has taken the file's place.
func openFile(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errSpecial
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// packer writes entries to an archive, without their owners and special bits.
type packer struct {
	*tar.Writer
	buffer []byte
}

func (p packer) add(e found) error {
	switch e.info.Mode().Type() {
	case 0:
		return p.addFile(e)
	case fs.ModeDir:
		if e.name != "" {
			return p.WriteHeader(header(tar.TypeDir, e.name+"/", e.info))
		}
	case fs.ModeSymlink:
		link, err := header(tar.TypeSymlink, e.name, e.info), error(nil)
		if link.Linkname, err = e.root.Readlink(e.local); err != nil {
			return e.failed(err)
		}
		return p.WriteHeader(link)
	}
	return nil
}

func header(kind byte, name string, info fs.FileInfo) *tar.Header {
	return &tar.Header{Typeflag: kind, Name: name, Mode: int64(info.Mode().Perm()), Size: usageOf(info).bytes, ModTime: info.ModTime().Truncate(time.Second)}
}

// addFile sends as many bytes as the file had when it was opened.
func (p packer) addFile(e found) error {
	file, info, err := openFile(e.root, e.local)
	if errors.Is(err, errSpecial) {
		return nil
	} else if err != nil {
		return e.failed(err)
	}
	defer file.Close()
	if err := p.WriteHeader(header(tar.TypeReg, e.name, info)); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p, io.LimitReader(file, info.Size()), p.buffer)
	if err == nil && n < info.Size() {
		return badEntry(e.name, "shrank while it was being sent; fetch it when the job has ended")
	}
	return err
}
