package files

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// A job that runs ln -s "$PWD/a" b makes a link that works only where the job ran. The functions here give such a
// link a relative target. They compute names and no more: every access still goes through an [os.Root].

const (
	// sandboxDir is where an isolated job sees its directory. Links that a remote job made to its own are fetched as links to here.
	sandboxDir = "/run/job"
	// maxLinks is how many links one path may lead through, as in Linux.
	maxLinks = 40
)

var (
	errEscapes   = errors.New("a link leads out of the job's directory")
	jobDirSuffix = regexp.MustCompile(`/files/[^/]+(/[0-9]+)?$`)
)

// steps returns the names in a path, without those that change nothing.
func steps(name string) []string {
	return slices.DeleteFunc(strings.Split(name, "/"), func(step string) bool { return step == "" || step == "." })
}

// portableTarget returns a target for a link that works wherever the job's directory goes, if the link stays within
// that directory. Otherwise it returns the target as it is. The link's path in jobDir must lead through no link.
func portableTarget(jobDir, link, target string) string {
	from := steps(path.Dir(link))
	absolute := target
	if !path.IsAbs(target) {
		if !climbsOut(slices.Concat(from, steps(target))) {
			return target
		}
		absolute = path.Join(sandboxDir, path.Dir(link), target) // it may come back in, as ../job/a does
	}
	to, ok := withinJobDir(jobDir, absolute)
	if !ok || climbsOut(to) {
		to, ok = withinJobDir(jobDir, path.Clean(absolute))
	}
	if !ok {
		return target
	}
	for len(from) > 0 && len(to) > 0 && from[0] == to[0] {
		from = from[1:]
		to = to[1:]
	}
	relative := slices.Concat(slices.Repeat([]string{".."}, len(from)), to)
	if len(relative) == 0 {
		return "."
	}
	return strings.Join(relative, "/")
}

func climbsOut(names []string) bool {
	first, _, _ := strings.Cut(path.Join(names...), "/")
	return first == ".."
}

// withinJobDir returns the steps of an absolute path that come after the job's directory. A job without isolation sees
// that at its place in the state directory. Only files/ID is compared, since the state directory may have moved.
func withinJobDir(jobDir, absolute string) ([]string, bool) {
	whole := "/" + strings.Join(steps(absolute), "/") + "/"
	if rest, ok := strings.CutPrefix(whole, sandboxDir+"/"); ok {
		return steps(rest), true
	}
	ownPart := jobDirSuffix.FindString(jobDir)
	if ownPart == "" { // this is a copy, or a job's inputs
		return nil, false
	}
	_, rest, ok := strings.Cut(whole, ownPart+"/")
	return steps(rest), ok
}

// resolve returns the path, through no link, of what a name stands for in a job's directory.
func resolve(root *os.Root, name string) (string, error) {
	resolved := "."
	links := 0
	for pending := steps(name); len(pending) > 0; {
		next := path.Join(resolved, pending[0])
		pending = pending[1:]
		if next == ".." {
			return "", errEscapes
		}
		target, err := root.Readlink(next)
		if errors.Is(err, syscall.EINVAL) { // it is no link
			resolved = next
			continue
		}
		if err != nil {
			return "", err
		}
		links++
		if links > maxLinks {
			return "", syscall.ELOOP
		}
		target = portableTarget(root.Name(), next, target)
		if path.IsAbs(target) {
			return "", errEscapes
		}
		pending = slices.Concat(steps(target), pending)
	}
	return resolved, nil
}

// MakePortable rewrites the links in the directory of a job or an array that has ended, so that they work in another
// job that has the directory mounted. It walks each directory once while jobd runs.
func (s *Store) MakePortable(id string, array bool) error {
	dir := s.Dir(id)
	if !array {
		return s.portable.ensure(dir)
	}
	s.portable.arrays.Store(dir, true)
	members, err := Whole(dir).members()
	if err != nil {
		return err
	}
	for _, index := range members {
		if err := s.portable.ensure(path.Join(dir, strconv.FormatInt(index, 10))); err != nil {
			return err
		}
	}
	return nil
}

// portableDirs is the set of jobs' directories whose links have been rewritten.
type portableDirs struct {
	rewrites sync.Map // from a directory to the func() error that rewrites it once
	arrays   sync.Map // has as keys the directories of the arrays whose members are in rewrites
}

func (p *portableDirs) ensure(dir string) error {
	rewrite, _ := p.rewrites.LoadOrStore(dir, sync.OnceValue(func() error { return rewriteLinks(dir) }))
	err := rewrite.(func() error)()
	if err != nil {
		p.rewrites.Delete(dir)
	}
	return err
}

// forget is for the directory of a job that is about to run again.
func (p *portableDirs) forget(dir string) { p.rewrites.Delete(dir) }

// forgetAll is for the directory of a job or an array that is about to be removed.
func (p *portableDirs) forgetAll(dir string) {
	p.forget(dir)
	if _, isArray := p.arrays.LoadAndDelete(dir); !isArray {
		return
	}
	for member := range p.rewrites.Range {
		if path.Dir(member.(string)) == dir {
			p.rewrites.Delete(member)
		}
	}
}

// rewriteLinks gives each symbolic link beneath a job's directory the target that works wherever that directory is mounted.
func rewriteLinks(dir string) error {
	err := Whole(dir).walk(context.Background(), func(e found) error {
		if e.info.Mode().Type() != fs.ModeSymlink {
			return nil
		}
		target, err := e.root.Readlink(e.local)
		if err != nil {
			return e.failed(err)
		}
		portable := portableTarget(e.jobDir, e.path, target)
		if portable == target {
			return nil
		}
		return replaceLink(e, portable)
	})
	// A tree that is too deep to walk, or that a jobd without root may not change, can still be mounted.
	if errors.Is(err, ErrLimit) || errors.Is(err, ErrInvalid) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return diskError(err)
}

// replaceLink gives a link another target in one step, and keeps its owner, its time and that of its directory.
func replaceLink(e found, target string) error {
	parent, err := e.root.Lstat(".")
	if err != nil {
		return err
	}
	owner := e.info.Sys().(*syscall.Stat_t)
	temporary := ".jobd-" + rand.Text()
	if err := e.root.Symlink(target, temporary); err != nil {
		return err
	}
	err = errors.Join(e.root.Lchown(temporary, int(owner.Uid), int(owner.Gid)), setTimeIn(e.root, temporary, e.info.ModTime()))
	if err == nil {
		err = e.root.Rename(temporary, e.local)
	}
	if err != nil {
		return errors.Join(err, e.root.Remove(temporary))
	}
	return setTimeIn(e.root, ".", parent.ModTime())
}
