package files

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
)

// MaxListed bounds the entries of one listing.
const MaxListed = 1000

// List returns what a directory holds, by name, and whether some of it was left out. An array's
// source is taken as the one directory that holds its members'. A job that has not run has an empty one.
func (s Source) List() (entries []fs.FileInfo, truncated bool, _ error) {
	top, err := s.find("")
	if errors.Is(err, ErrNoFile) && s.path == "." {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	defer top.root.Close()
	if !top.info.IsDir() {
		return nil, false, badEntry(s.path, "is not a directory")
	}
	root, err := openDir(top.root, top.local)
	if err != nil {
		return nil, false, explain(s.path, err)
	}
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return nil, false, explain(s.path, err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(MaxListed + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, explain(s.path, err)
	}
	members := s.array && s.path == "."
	slices.SortFunc(names, func(a, b string) int {
		if members { // their names are numbers
			return cmp.Or(len(a)-len(b), strings.Compare(a, b))
		}
		return strings.Compare(a, b)
	})
	for _, name := range names[:min(len(names), MaxListed)] {
		if info, err := root.Lstat(name); err == nil { // an entry that has just gone is left out
			entries = append(entries, info)
		}
	}
	return entries, len(names) > MaxListed, nil
}
