package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

const (
	// batch is how many names of one directory are held at once.
	batch = 256
	// heldLevels is how many levels of a walk keep their directories open. Deeper ones are reached by their paths from the last of those.
	heldLevels = 32
	// maxDepth and maxTreePath bound the time and memory that a walk takes. Both are well past what a system call accepts as a path.
	maxDepth    = 2048
	maxTreePath = 16 << 10
)

// found is an entry of a job's directory, as it was a moment ago.
type found struct {
	root   *os.Root
	local  string // its path in root; one name, unless it is a directory or what the walk began at
	name   string // in the archive; "" for a directory of which only the contents are sent
	info   fs.FileInfo
	jobDir string // the job's directory on this host
	path   string // its path in jobDir
}

// child returns an entry of this directory, which is at local in root.
func (e found) child(root *os.Root, local string, info fs.FileInfo) found {
	name := path.Base(local)
	return found{
		root:   root,
		local:  local,
		name:   path.Join(e.name, name),
		info:   info,
		jobDir: e.jobDir,
		path:   path.Join(e.path, name),
	}
}

// failed explains an error about the entry. An entry that has gone is no error: the job might as well have been quicker.
func (e found) failed(err error) error {
	err = explain(e.name, err)
	if errors.Is(err, ErrNoFile) {
		return nil
	}
	return err
}

type visitor func(found) error

// walk visits an entry and all that is in it. It follows none of the links that it finds.
func walk(ctx context.Context, e found, depth int, visit visitor) error {
	if depth > maxDepth || len(e.name) > maxTreePath {
		return fmt.Errorf("%w: %.200q is more than %d levels or %d bytes deep; fetch a directory further down, or have the job make an archive", ErrLimit, e.name, maxDepth, maxTreePath)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := visit(e)
	if err != nil || !e.info.IsDir() {
		return err
	}
	var postponed []fs.FileInfo // subdirectories to walk once this one is closed
	err = e.eachChild(func(child found) error {
		if depth >= heldLevels && child.info.IsDir() {
			postponed = append(postponed, child.info)
			return nil
		}
		return walk(ctx, child, depth+1, visit)
	})
	if err != nil {
		return err
	}
	for _, info := range postponed {
		child := e.child(e.root, path.Join(e.local, info.Name()), info)
		if err := walk(ctx, child, depth+1, visit); err != nil {
			return err
		}
	}
	return nil
}

// eachChild visits what a directory holds, while that is open.
func (e found) eachChild(visit visitor) error {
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
		}
		if err != nil {
			return e.failed(err)
		}
		slices.Sort(names)
		for _, name := range names {
			info, err := root.Lstat(name)
			child := e.child(root, name, info)
			if err != nil {
				err = child.failed(err)
			} else {
				err = visit(child)
			}
			if err != nil {
				return err
			}
		}
	}
}

// openDir opens a directory, and does not wait if a FIFO has taken its place. OpenRoot would wait on a FIFO at the path's
// last step, so this adds one more.
func openDir(root *os.Root, name string) (*os.Root, error) { return root.OpenRoot(name + "/.") }

// openFile opens a regular file. It does not wait, whatever has taken the file's place.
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
