//go:build !unix

package client

import (
	"io/fs"
	"os"
	"time"
)

func sharedInode(fs.FileInfo) (id inode, shared bool) { return inode{}, false }

func hasHoles(fs.FileInfo) bool { return false }

func setLinkTime(*os.Root, string, time.Time) {}
