package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/atomicwriter"
)

// An instance's files in the state directory are its name with these endings.
const (
	recordFile = ".json"
	stderrFile = ".stderr" // of its command, which by holding it holds a lock
	resultFile = ".result" // left by the supervisor
)

// ledger is the state directory, locked against other calls and against a plugin that has yet to die.
type ledger struct {
	dir     *os.File
	records map[string]record
}

func openLedger(path string, owns func(string) bool) (*ledger, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	l := &ledger{dir: dir, records: map[string]record{}}
	if err := l.load(owns); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// load takes the directory's lock, and reads the records of the group's own instances.
func (l *ledger) load(owns func(string) bool) error {
	if err := syscall.Flock(int(l.dir.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", l.dir.Name(), err)
	}
	files, err := l.dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, file := range files {
		name, ok := strings.CutSuffix(file, recordFile)
		if !ok || !owns(name) {
			continue
		}
		data, err := os.ReadFile(l.path(name, recordFile))
		if err != nil {
			return err
		}
		var r record
		if json.Unmarshal(data, &r) != nil || (r.Command != create && r.Command != remove) {
			return fmt.Errorf("%s is damaged; remove it", l.path(name, recordFile))
		}
		l.records[name] = r
	}
	return nil
}

func (l *ledger) close() { l.dir.Close() }

func (l *ledger) path(name, ending string) string { return filepath.Join(l.dir.Name(), name+ending) }

func (l *ledger) save(name string, r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(l.path(name, recordFile), data, 0o600); err != nil {
		return err
	}
	l.records[name] = r
	return l.dir.Sync()
}

func (l *ledger) forget(name string) error {
	delete(l.records, name)
	return l.unlink(name, stderrFile, resultFile, recordFile)
}

func (l *ledger) unlink(name string, endings ...string) error {
	for _, ending := range endings {
		err := os.Remove(l.path(name, ending))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// newStderr returns a locked file. It is a new one, since a daemon of the last command may hold the old.
func (l *ledger) newStderr(name string) (*os.File, error) {
	if err := l.unlink(name, stderrFile, resultFile); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(l.path(name, stderrFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// held reports whether any process of an instance's command is left.
func (l *ledger) held(name string) (bool, error) {
	f, err := os.Open(l.path(name, stderrFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer f.Close()
	err = syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}

// stderr returns the end of what an instance's command wrote there, or nothing if that cannot be read.
func (l *ledger) stderr(name string) []byte {
	f, err := os.Open(l.path(name, stderrFile))
	if err != nil {
		return nil
	}
	defer f.Close()
	_, _ = f.Seek(-maxStderr, io.SeekEnd) // a shorter one is read from its start
	data, _ := io.ReadAll(io.LimitReader(f, maxStderr))
	return data
}
