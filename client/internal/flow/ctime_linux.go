package flow

import (
	"io/fs"
	"syscall"
	"time"
)

// changeTime returns a file's ctime, which also tells of a file that was replaced by an older one.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
