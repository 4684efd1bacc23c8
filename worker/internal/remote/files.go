package remote

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// The first names of what [Job.Walk] visits.
const (
	JobDir    = "job"
	InputsDir = "inputs"
)

const (
	maxEntries = 1_000_000
	maxPath    = 4096
)

// Entry is a file, a directory or a symbolic link. No other kind is copied.
type Entry struct {
	Path    string // relative, with slashes
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	Target  string // of a symbolic link
	// SameAs is the path of an earlier entry to which this one is a hard link.
	SameAs string
	// Sparse is set for a file to be sent that may have holes. Its content can then seek to them.
	Sparse bool
}

// Walk visits what is to be sent, each directory before what is in it: [JobDir] and, if the job has any,
// [InputsDir] with a directory for each. content is nil unless the entry is a file.
func (j Job) Walk(visit func(e Entry, content io.ReadSeeker) error) error {
	if err := walk(j.Dir, JobDir, visit); err != nil {
		return err
	}
	if len(j.Inputs) == 0 {
		return nil
	}
	if err := visit(Entry{Path: InputsDir, Mode: fs.ModeDir | 0o755, ModTime: time.Now()}, nil); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(j.Inputs)) {
		if err := walk(j.Inputs[name], path.Join(InputsDir, name), visit); err != nil {
			return err
		}
	}
	return nil
}

// walk follows no link, since a job made what is in dir.
func walk(dir, as string, visit func(Entry, io.ReadSeeker) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	w := walker{root: root, as: as, visit: visit, linked: map[uint64]string{}}
	return w.walk(".")
}

// walker visits one directory, and gives what is in it paths beneath as.
type walker struct {
	root   *os.Root
	as     string
	visit  func(Entry, io.ReadSeeker) error
	linked map[uint64]string // the first path of each inode that has several
}

func (w walker) visitFile(e Entry, info fs.FileInfo, file *os.File) error {
	stat := info.Sys().(*syscall.Stat_t)
	e.Size = info.Size()
	e.Sparse = stat.Blocks < e.Size/512
	e.SameAs = w.linked[stat.Ino]
	if stat.Nlink > 1 && e.SameAs == "" {
		w.linked[stat.Ino] = e.Path
	}
	return w.visit(e, file)
}

// walk visits a file, a symbolic link, or a directory with all that is beneath it. It leaves out any other kind.
func (w walker) walk(name string) error {
	info, err := w.root.Lstat(name)
	if err != nil {
		return err
	}
	e := Entry{Path: path.Join(w.as, name), Mode: info.Mode() & (fs.ModeType | fs.ModePerm), ModTime: info.ModTime()}
	if len(e.Path) > maxPath {
		return fmt.Errorf("the path %.100q... is longer than the limit of %d bytes", e.Path, maxPath)
	}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		e.Target, err = w.root.Readlink(name)
		if err != nil {
			return err
		}
		return w.visit(e, nil)
	case fs.ModeDir:
		return w.visitDir(e, name)
	case 0:
		file, err := w.root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		return w.visitFile(e, info, file)
	default:
		return nil
	}
}

// visitDir closes the directory before it goes deeper, so that depth costs no descriptors.
func (w walker) visitDir(e Entry, name string) error {
	dir, err := w.root.Open(name)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err := cmp.Or(err, dir.Close()); err != nil {
		return err
	}
	slices.Sort(names)
	if err := w.visit(e, nil); err != nil {
		return err
	}
	for _, inner := range names {
		if err := w.walk(path.Join(name, inner)); err != nil {
			return err
		}
	}
	return nil
}
