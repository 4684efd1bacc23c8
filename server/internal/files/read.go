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
	"strconv"
	"strings"
	"syscall"
)

// maxWalks is how many archives one user gets at once. Each can hold two descriptors for each of [heldLevels].
const maxWalks = 32

// ErrDirectory is the error of [Source.Open] for what can only be sent as an archive.
var ErrDirectory = errors.New("it is a directory")

// Source is a path among a job's files or inputs.
type Source struct {
	dir   string
	path  string // clean; "." for all of dir
	array bool   // dir has a directory for each member, and path applies to each
}

// In returns a path in a job's directory.
func In(dir, name string) (Source, error) {
	name, err := localName(name)
	return Source{dir: dir, path: name}, err
}

// InMembers returns a path in the directory of each of an array's members.
func InMembers(arrayDir, name string) (Source, error) {
	source, err := In(arrayDir, name)
	source.array = true
	return source, err
}

// Whole returns all of a directory.
func Whole(dir string) Source { return Source{dir: dir, path: "."} }

// Path returns it in its clean form, in which "." is the whole directory.
func (s Source) Path() string { return s.path }

// Name returns the last step of the path, or "" for the whole directory.
func (s Source) Name() string {
	if s.path == "." {
		return ""
	}
	return path.Base(s.path)
}

// Open opens a regular file. It may change size while it is read.
func (s Source) Open() (*os.File, fs.FileInfo, error) {
	if s.array {
		return nil, nil, ErrDirectory
	}
	e, err := s.find("")
	if err != nil {
		return nil, nil, err
	}
	defer e.root.Close()
	if e.info.IsDir() {
		return nil, nil, ErrDirectory
	}
	file, info, err := openFile(e.root, e.local)
	return file, info, explain(s.path, err)
}

// find returns the file or directory at the path, in the directory of the job or of a member. The caller closes its root.
func (s Source) find(member string) (found, error) {
	jobDir := path.Join(s.dir, member)
	root, err := os.OpenRoot(jobDir)
	if err != nil {
		return found{}, explain(path.Join(member, s.path), err)
	}
	var info fs.FileInfo
	resolved, err := resolve(root, s.path)
	if err == nil {
		info, err = root.Stat(resolved)
	}
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = errSpecial
	}
	if err != nil {
		root.Close()
		return found{}, explain(path.Join(member, s.path), err)
	}
	return found{
		root:   root,
		local:  resolved,
		name:   path.Join(member, s.Name()),
		info:   info,
		jobDir: jobDir,
		path:   resolved,
	}, nil
}

// WriteTar writes the source as an archive, once it is the user's turn. First it tells begin how many
// bytes of data the archive will have; that returns where to write, or nil for nowhere.
func (s *Store) WriteTar(ctx context.Context, user string, source Source, begin func(size int64) io.Writer) error {
	done, err := s.TakeTurn(ctx, user)
	if err != nil {
		return err
	}
	defer done()
	return source.WriteTar(ctx, begin)
}

// TakeTurn waits until a user may be sent one more archive.
func (s *Store) TakeTurn(ctx context.Context, user string) (done func(), _ error) {
	entry, _ := s.turns.LoadOrStore(user, make(chan struct{}, maxWalks))
	turns := entry.(chan struct{})
	select {
	case turns <- struct{}{}:
		return func() { <-turns }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// WriteTar is [Store.WriteTar] without the wait.
func (s Source) WriteTar(ctx context.Context, begin func(size int64) io.Writer) error {
	var size sizer
	if err := s.walk(ctx, size.add); err != nil {
		return err
	}
	w := begin(size.bytes)
	if w == nil {
		return nil
	}
	p := packer{archive: NewTarWriter(w)}
	if err := s.walk(ctx, p.add); err != nil {
		return err
	}
	return p.archive.Close()
}

// walk visits all that is at the source's path. For an array it does so in each member, and one of them must have the path.
func (s Source) walk(ctx context.Context, visit visitor) error {
	if !s.array {
		return s.walkMember(ctx, "", visit)
	}
	members, err := s.members()
	if err != nil {
		return explain(s.path, err)
	}
	missing := NoMemberHas(s.path)
	for _, index := range members {
		err := s.walkMember(ctx, strconv.FormatInt(index, 10), visit)
		if err == nil {
			missing = nil
		} else if !errors.Is(err, ErrNoFile) {
			return err
		}
	}
	return missing
}

// NoMemberHas returns the [ErrNoFile] for a path in an array.
func NoMemberHas(name string) error {
	return fmt.Errorf("%w: no member of the array has %.200q", ErrNoFile, path.Clean(name))
}

// members returns, in order, the indexes of those that have a directory.
func (s Source) members() (indexes []int64, _ error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if index, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, err
}

func (s Source) walkMember(ctx context.Context, member string, visit visitor) error {
	e, err := s.find(member)
	if err != nil {
		return err
	}
	defer e.root.Close()
	return walk(ctx, e, 0, visit)
}

// localName cleans a path, and refuses one that could leave the job's directory.
func localName(name string) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", badEntry(name, "is absolute or has .. in it; give a path within the job's directory")
	}
	if strings.ContainsRune(name, 0) {
		return "", badEntry(name, "contains a NUL byte")
	}
	return path.Clean(name), nil
}

var errSpecial = errors.New("neither a file nor a directory")

// explain puts an error about a path in words for a client. A job can have done anything to that path.
func explain(name string, err error) error {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return nil
	case errno == syscall.ENOENT || errno == syscall.ENOTDIR || errno == syscall.ENAMETOOLONG:
		return fmt.Errorf("%w: %.200q", ErrNoFile, name)
	case errors.Is(err, errSpecial) || errno == syscall.ENXIO:
		return badEntry(name, "is a FIFO, a socket or the like, and cannot be sent")
	case errno == syscall.EACCES || errno == syscall.EAGAIN || errno == syscall.ELOOP || errno == syscall.EINVAL:
		return badEntry(name, "cannot be read: "+errno.Error())
	case !isErrno: // errEscapes, or the like error that os.Root does not export
		return badEntry(name, "goes through a link that leads out of the job's directory; fetch the directory that holds the link")
	default:
		return err
	}
}
