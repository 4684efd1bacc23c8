package files

import (
	"io/fs"
	"syscall"
)

// maxLinkNames bounds the bytes of names that one [hardLinks] holds. Past it, a further file's links become copies.
const maxLinkNames = 64 << 20

// fileID tells files apart. The size and time guard against a running job's reuse of an inode.
type fileID struct {
	tree           string
	device, inode  uint64
	size, modified int64
}

// hardLinks remembers, during one pass over a tree, the first name of each file that has several. The zero value is ready.
type hardLinks struct {
	names map[fileID]string
	bytes int
}

// earlier returns the name under which a regular file was first seen in a job's directory, or "" if this is the first
// time. No link joins two members of an array, since each can be fetched alone.
func (h *hardLinks) earlier(tree, name string, info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	if stat.Nlink < 2 {
		return ""
	}
	id := fileID{tree, stat.Dev, stat.Ino, info.Size(), info.ModTime().UnixNano()}
	if first, seen := h.names[id]; seen {
		return first
	}
	if h.names == nil {
		h.names = map[fileID]string{}
	}
	if h.bytes < maxLinkNames {
		const overhead = 64
		h.names[id] = name
		h.bytes += len(name) + overhead
	}
	return ""
}
