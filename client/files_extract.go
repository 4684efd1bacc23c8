package client

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// extractor writes an archive to dest. It makes nothing until the first entry has come.
type extractor struct {
	*archive
	dest     string
	keepName bool // whether the copy goes into dest under its own name, or becomes dest

	root    *os.Root // dest or, for a single file, its parent
	single  bool     // whether the archive is one file
	checked string   // a path in root that is known to have only directories
	// dirTimes has the times to give to directories once they are filled.
	dirTimes map[string]time.Time
}

// extract writes an archive's entries to dest, or into dest if that is a directory.
func extract(a *archive, dest string) error {
	info, err := os.Stat(dest)
	isDir := err == nil && info.IsDir()
	endsInSeparator := dest != "" && os.IsPathSeparator(dest[len(dest)-1])
	into := a.array || isDir || endsInSeparator
	x := &extractor{
		archive:  a,
		dest:     dest,
		keepName: into && !a.contents,
		checked:  ".",
		dirTimes: map[string]time.Time{},
	}
	err = a.each(x.add)
	if x.root == nil && err == nil { // the job's directory is empty
		return os.MkdirAll(dest, 0o777)
	}
	if x.root == nil {
		return err
	}
	defer x.root.Close()
	if into {
		delete(x.dirTimes, ".") // the destination is no copy of that directory
	}
	for dir, modified := range x.dirTimes {
		_ = x.root.Chtimes(dir, time.Time{}, modified) // not every file system keeps one
	}
	return err
}

// add works out the local name of an entry, and writes it.
func (x *extractor) add(e entry) error {
	name := filepath.Join(e.member, e.below)
	lone := e.below == "" && e.Typeflag != tar.TypeDir
	switch {
	case x.single:
		return unexpectedEntry(e.Header)
	case x.keepName:
		name = filepath.Join(e.member, x.name, e.below)
	case lone && x.contents:
		return fmt.Errorf("%s is not a directory; leave out the /. after it", e.Name)
	case lone && x.root != nil:
		return unexpectedEntry(e.Header)
	case lone:
		x.single = true
		name = filepath.Base(x.dest)
	}
	if err := x.openRoot(); err != nil {
		return err
	}
	err := x.write(name, e)
	if local, ok := errors.AsType[*fs.PathError](err); ok { // which may name a temporary file
		return fmt.Errorf("cannot write %s: %w", filepath.Join(x.root.Name(), name), local.Err)
	}
	return err
}

// openRoot opens the directory that the entries go into, unless that is open already.
func (x *extractor) openRoot() (err error) {
	switch {
	case x.root != nil:
	case x.single:
		dir, _ := filepath.Split(x.dest)
		x.root, err = os.OpenRoot(dir + ".")
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", x.dest, errors.Unwrap(err))
		}
	default:
		err = os.MkdirAll(x.dest, 0o777)
		if err == nil {
			x.root, err = os.OpenRoot(x.dest)
		}
	}
	return err
}

// write puts a file or link in place by a rename, so that it appears only once it is whole.
func (x *extractor) write(name string, e entry) error {
	if e.Typeflag == tar.TypeDir {
		return x.writeDir(filepath.Clean(name), e)
	}
	if err := x.makeDir(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	temporary := filepath.Join(filepath.Dir(name), ".jobc-"+rand.Text())
	var err error
	switch e.Typeflag {
	case tar.TypeSymlink:
		err = x.root.Symlink(filepath.FromSlash(e.Linkname), temporary)
		setLinkTime(x.root, temporary, e.ModTime)
	case tar.TypeLink:
		err = x.writeLink(temporary, strings.TrimSuffix(name, e.below)+e.sameAs, e)
	default:
		err = x.writeFile(temporary, e, func(file *os.File) error { return x.save(file, e) })
	}
	if err == nil {
		err = x.root.Rename(temporary, name)
	}
	if err != nil {
		_ = x.root.Remove(temporary) // if it was made
	}
	if failed, ok := errors.AsType[*os.LinkError](err); ok {
		return &fs.PathError{Op: failed.Op, Path: name, Err: failed.Err}
	}
	return err
}

// makeDir makes a directory and its parents. It follows no link, not even one that stays within dest.
func (x *extractor) makeDir(dir string, mode fs.FileMode) error {
	const separator = string(filepath.Separator)
	if dir == "." || strings.HasPrefix(x.checked+separator, dir+separator) {
		return nil
	}
	if err := x.makeDir(filepath.Dir(dir), 0o777); err != nil {
		return err
	}
	info, err := x.root.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = x.root.Mkdir(dir, mode)
	} else if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is a link or a file where a directory should go; remove it, or copy to another place", filepath.Join(x.dest, dir))
	}
	if err == nil {
		x.checked = dir
	}
	return err
}

func (x *extractor) writeDir(name string, e entry) error {
	if err := x.makeDir(name, fs.FileMode(e.Mode).Perm()|0o700); err != nil {
		return err
	}
	x.dirTimes[name] = e.ModTime
	return nil
}

func (x *extractor) writeFile(name string, e entry, fill func(*os.File) error) error {
	file, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(e.Mode).Perm())
	if err != nil {
		return err
	}
	if err := cmp.Or(fill(file), file.Close()); err != nil {
		return err
	}
	_ = x.root.Chtimes(name, time.Time{}, e.ModTime) // not every file system keeps one
	return nil
}

// writeLink gives a file that has been written another name. A file system with no hard links gets a copy.
func (x *extractor) writeLink(name, first string, e entry) error {
	info, err := x.root.Lstat(first)
	if err != nil || !info.Mode().IsRegular() {
		return unexpectedEntry(e.Header)
	}
	if x.root.Link(first, name) == nil {
		return nil
	}
	source, err := x.root.Open(first)
	if err != nil {
		return err
	}
	defer source.Close()
	return x.writeFile(name, e, func(file *os.File) error {
		_, err := io.Copy(file, source)
		return err
	})
}
