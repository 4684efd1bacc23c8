package diskuse

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// heldLevels is how many levels of directories a walk keeps open. Below them it finds its way back by "..".
	heldLevels = 32
	// entriesPerRead is also how often a walk tells its progress.
	entriesPerRead = 1024
	blockSize      = 512
)

// Measurement adds up one job's use of the disk. The job may be changing its files meanwhile, so whatever has gone or
// cannot be read is passed over.
type Measurement struct {
	// Progress, unless it is nil, is called now and then with Kept so far.
	Progress func(Amount)
	// Kept is the blocks of the files in the directories that were walked, and of deleted files that are still open.
	Kept Amount

	counted map[inode]bool  // the files that could be met twice
	written map[inode]int64 // the sizes of the new files that are open for writing, and that no walk has met
}

type inode struct{ device, number uint64 }

// Outside returns the size of the job's new, open files on the same disk that lie in none of the directories.
func (m *Measurement) Outside() Amount {
	var outside Amount
	for _, bytes := range m.written {
		outside = outside.Plus(Amount{Bytes: bytes, Inodes: 1})
	}
	return outside
}

// countOnce adds a file that may be met again.
func (m *Measurement) countOnce(file inode, bytes int64) {
	if m.counted[file] {
		return
	}
	if m.counted == nil {
		m.counted = map[inode]bool{}
	}
	m.counted[file] = true
	m.Kept = m.Kept.Plus(Amount{Bytes: bytes, Inodes: 1})
}

// AddOpenFiles looks at what some processes have open on the filesystem of a directory, since a walk cannot find a
// file that has been deleted. A file counts as new if it was made after started. Call it before [Measurement.AddTree].
func (m *Measurement) AddOpenFiles(pids []int, disk *os.File, started time.Time) {
	var ours unix.Stat_t
	var oursFS unix.Statfs_t
	if unix.Fstat(int(disk.Fd()), &ours) != nil || unix.Fstatfs(int(disk.Fd()), &oursFS) != nil {
		return
	}
	m.written = map[inode]int64{}
	for _, pid := range pids {
		for _, link := range descriptorsOf(pid) {
			var stat unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
			if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
				continue
			}
			file := inode{device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), number: stat.Ino}
			bytes := int64(stat.Blocks) * blockSize
			isNew := stat.Btime.Sec >= started.Unix()
			switch {
			case stat.Nlink == 0 && (file.device == ours.Dev || isOverlayOn(link, oursFS)):
				m.countOnce(file, bytes)
			case file.device == ours.Dev && isNew && isOpenForWriting(link):
				m.written[file] = bytes
			}
		}
	}
}

// descriptorsOf returns the links to a process's open files.
func descriptorsOf(pid int) []string {
	path := "/proc/" + strconv.Itoa(pid) + "/fd/"
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	links, _ := dir.Readdirnames(0)
	for i, name := range links {
		links[i] = path + name
	}
	return links
}

// isOverlayOn reports whether a file is in an overlay whose changes go to a filesystem. An overlay has that one's size.
func isOverlayOn(path string, disk unix.Statfs_t) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC && fs.Blocks == disk.Blocks
}

// isOpenForWriting goes by the mode of a descriptor's link.
func isOpenForWriting(link string) bool {
	var stat unix.Stat_t
	return unix.Lstat(link, &stat) == nil && stat.Mode&unix.S_IWUSR != 0
}

// AddTree adds all that is beneath a directory, at any depth. It follows no link, and counts a file with several names once.
func (m *Measurement) AddTree(path string) {
	if dir := openDir(unix.AT_FDCWD, path); dir != nil {
		_ = m.addDir(dir, 0).Close()
	}
}

// openDir returns nil if it cannot.
func openDir(parent int, name string) *os.File {
	fd, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), name)
}

// addDir takes over an open directory, and returns it open. It returns nil if the job has moved the way back to it.
func (m *Measurement) addDir(dir *os.File, depth int) *os.File {
	for _, name := range m.addEntries(dir) {
		child := openDir(int(dir.Fd()), name)
		switch {
		case child == nil:
		case depth < heldLevels:
			_ = m.addDir(child, depth+1).Close()
		default:
			dir = m.addDeepDir(dir, child, depth)
		}
		if dir == nil {
			break
		}
	}
	return dir
}

// addDeepDir is [Measurement.addDir] for a child, with its parent closed meanwhile. It returns the parent, or nil.
func (m *Measurement) addDeepDir(parent, child *os.File, depth int) *os.File {
	before, _ := parent.Stat()
	_ = parent.Close()
	child = m.addDir(child, depth+1)
	if child == nil {
		return nil
	}
	defer child.Close()
	parent = openDir(int(child.Fd()), "..")
	after, err := parent.Stat()
	if err != nil || !os.SameFile(before, after) {
		_ = parent.Close()
		return nil
	}
	return parent
}

// addEntries adds a directory's own entries, and returns the names of those that are directories.
func (m *Measurement) addEntries(dir *os.File) (subdirs []string) {
	for {
		names, err := dir.Readdirnames(entriesPerRead)
		if err != nil {
			return subdirs
		}
		for _, name := range names {
			var stat unix.Stat_t
			if unix.Fstatat(int(dir.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue
			}
			if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				subdirs = append(subdirs, name)
			}
			m.addEntry(&stat)
		}
		if m.Progress != nil {
			m.Progress(m.Kept)
		}
	}
}

func (m *Measurement) addEntry(stat *unix.Stat_t) {
	file := inode{device: stat.Dev, number: stat.Ino}
	bytes := stat.Blocks * blockSize
	delete(m.written, file)
	if stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		m.countOnce(file, bytes)
		return
	}
	m.Kept = m.Kept.Plus(Amount{Bytes: bytes, Inodes: 1})
}
