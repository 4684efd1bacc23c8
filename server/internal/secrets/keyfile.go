package secrets

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/server/internal/files"
)

// keyFileHeading begins a key file. The rest is an identity file of age, with one key to a line.
const keyFileHeading = "# jobd secret keys, version 1. The newest is first.\n"

var (
	errNoKeyYet = fmt.Errorf("%w: an admin makes it with jobd secrets new-key, and copies the file to every node", ErrNoKey)
	errKeyLacks = fmt.Errorf("%w from this server's secret_key file: an admin copies that from another node or restores it, "+
		"or, if it is lost, runs jobd secrets discard", ErrNoKey)
)

// keys are those of a file, newest first.
type keys []*age.X25519Identity

func recipientOf(key *age.X25519Identity) string { return key.Recipient().String() }

// inUse returns the key whose public half is a recipient or, for "", the newest.
func (k keys) inUse(recipient string) (*age.X25519Identity, error) {
	for _, key := range k {
		if recipient == "" || recipientOf(key) == recipient {
			return key, nil
		}
	}
	if recipient == "" {
		return nil, errNoKeyYet
	}
	return nil, errKeyLacks
}

// KeyFile is the path of the file that holds the keys.
type KeyFile string

// Recipients returns the public halves of the keys, newest first. A file that is missing has none.
func (f KeyFile) Recipients() ([]string, error) {
	known, err := f.read()
	var recipients []string
	for _, key := range known {
		recipients = append(recipients, recipientOf(key))
	}
	return recipients, err
}

// read returns no keys for a file that is missing.
func (f KeyFile) read() (keys, error) {
	text, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var known keys
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		key, err := age.ParseX25519Identity(line)
		if err != nil { // its text may repeat some of the key
			return nil, fmt.Errorf("%w: line %d of this server's secret_key file is no key; an admin restores that file", ErrNoKey, i+1)
		}
		known = append(known, key)
	}
	return known, nil
}

// whileLocked calls change with the keys, while no other goroutine or process can change the file. It must not be called
// within a transaction, since the holder of the lock may be waiting to begin one.
func (f KeyFile) whileLocked(change func(keys) error) error {
	path := f.resolved()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("lock the key file", err)
	}
	defer unix.Flock(int(lock.Fd()), unix.LOCK_UN) //nolint:errcheck // a child that is being forked shares the descriptor
	known, err := f.read()
	if err != nil {
		return err
	}
	return change(known)
}

// resolved follows links, so that a change replaces the file and not a link to it.
func (f KeyFile) resolved() string {
	path, err := filepath.EvalSymlinks(string(f))
	if err != nil {
		return string(f)
	}
	return path
}

// add puts a new key before those that the file has, and returns them all. It needs the lock.
func (f KeyFile) add(known keys) (keys, error) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	all := append(keys{key}, known...)
	return all, f.write(all)
}

// write replaces the file in one step, and returns once that is on disk. It needs the lock.
func (f KeyFile) write(all keys) error {
	text := []byte(keyFileHeading)
	for _, key := range all {
		text = fmt.Appendf(text, "# public key: %s\n%s\n", key.Recipient(), key)
	}
	path := f.resolved()
	next := path + ".new"
	_ = os.Remove(next) // a crash may have left one
	file, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(next)
	_, err = file.Write(text)
	if err := errors.Join(err, copyOwner(path, file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	return files.Sync(filepath.Dir(path))
}

// copyOwner keeps a file readable by a server without root, when root replaces it.
func copyOwner(old string, to *os.File) error {
	info, err := os.Stat(old)
	if errors.Is(err, fs.ErrNotExist) || os.Geteuid() != 0 {
		return nil
	}
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return to.Chown(int(owner.Uid), int(owner.Gid))
}
