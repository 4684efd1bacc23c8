package image

import (
	"archive/tar"
	"errors"
	"iter"
	"math"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const attributePrefix = "SCHILY.xattr."

// attributes yields the extended attributes that an image may set. Others would steer the overlay
// or a security module. File capabilities go too: a job cannot gain them, and could not run a program that has them.
func attributes(h *tar.Header) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for key, value := range h.PAXRecords {
			name, ok := strings.CutPrefix(key, attributePrefix)
			if ok && strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.") && !yield(name, value) {
				return
			}
		}
	}
}

// setAttributes sets the owner before the mode, since that clears set-user-ID.
func setAttributes(fd int, h *tar.Header) error {
	if err := setOwner(fd, "", h); err != nil {
		return err
	}
	for name, value := range attributes(h) {
		// Filesystems differ in what they can hold, and no job is refused for that.
		_ = unix.Fsetxattr(fd, name, []byte(value), 0)
	}
	return unix.Fchmod(fd, uint32(h.Mode&0o7777))
}

// readAttributes returns them as a header has them.
func readAttributes(fd int) (map[string]string, error) {
	size, err := unix.Flistxattr(fd, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	buffer := make([]byte, 64<<10) // the kernel's limit, for the list and for a value
	if size, err = unix.Flistxattr(fd, buffer); err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(strings.TrimSuffix(string(buffer[:size]), "\x00"), "\x00") {
		if size, err = unix.Fgetxattr(fd, name, buffer); err != nil {
			return nil, err
		}
		records[attributePrefix+name] = string(buffer[:size])
	}
	return records, nil
}

func setOwner(dir int, name string, h *tar.Header) error {
	if min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32 {
		return invalid("the owner %d:%d is out of range", h.Uid, h.Gid)
	}
	return unix.Fchownat(dir, name, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}

func timespec(t time.Time) unix.Timespec {
	spec, _ := unix.TimeToTimespec(t) // zero if it is out of range
	return spec
}

func setTime(dir int, name string, t unix.Timespec) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
