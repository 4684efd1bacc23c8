package client

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// DigestInput returns a text that changes whenever [Client.Upload] would send something else for a path: other names,
// other content, another target of a link, or another choice of which files are executable. It leaves out the times, which
// a fresh checkout of the same files changes.
func DigestInput(path string) (string, error) {
	sources, err := resolveSource(path)
	if err != nil {
		return "", err
	}
	tree := sha256.New()
	err = walkSources(sources, func(s source) error {
		if !s.isSent() {
			return nil
		}
		content, err := s.describe()
		fmt.Fprintf(tree, "%q %q\n", s.name, content)
		return err
	})
	return hex.EncodeToString(tree.Sum(nil)), err
}

// describe returns what counts of a source in a digest.
func (s source) describe() (string, error) {
	switch s.info.Mode().Type() {
	case fs.ModeDir:
		return "directory", nil
	case fs.ModeSymlink:
		target, err := os.Readlink(s.path)
		return "link " + target, err
	}
	file, err := os.Open(s.path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content := sha256.New()
	_, err = io.Copy(content, file)
	return fmt.Sprintf("file %t %x", s.info.Mode()&0o111 != 0, content.Sum(nil)), err
}
