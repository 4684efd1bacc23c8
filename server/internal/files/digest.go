package files

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

// Digest stands for the content of a tree.
type Digest [sha256.Size]byte

// DigestTree covers the names in a tree of inputs, the content of its files, the targets of its links, and which files are
// executable. It leaves out the times, which a fresh checkout of the same files changes.
func DigestTree(ctx context.Context, dir string) (Digest, error) {
	tree := sha256.New()
	err := visitTree(dir, func(path string, info fs.FileInfo) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		content, err := describeContent(path, info)
		fmt.Fprintf(tree, "%q %q\n", strings.TrimPrefix(path, dir), content)
		return err
	})
	return Digest(tree.Sum(nil)), err
}

// describeContent returns what counts of a file in a digest: its kind, and its content or target.
func describeContent(path string, info fs.FileInfo) (string, error) {
	if info.IsDir() {
		return "directory", nil
	}
	if !info.Mode().IsRegular() {
		target, err := os.Readlink(path)
		return "link " + target, err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content := sha256.New()
	_, err = io.Copy(content, file)
	return fmt.Sprintf("file %t %x", info.Mode()&0o111 != 0, content.Sum(nil)), err
}
