// Package audit records who did what, and when, as lines of JSON.
package audit

import (
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// version is that of the records' format.
const version = 1

// Log is safe for concurrent use.
type Log struct{ *slog.Logger }

// New returns a log that appends to audit.log in a directory, and repeats each record in the server's log.
func New(dir string, server *slog.Logger) Log {
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.LevelKey:
			return slog.Int("version", version)
		case slog.MessageKey:
			a.Key = "action"
		}
		return a
	}}
	return Log{slog.New(slog.NewMultiHandler(slog.NewJSONHandler(&appender{path: filepath.Join(dir, "audit.log"), server: server}, options), server.With("audit", true).Handler()))}
}

// Record notes a user's action. The details are keys and values, as for slog.
func (l Log) Record(user, action string, details ...any) {
	l.Info(action, append([]any{"user", user}, details...)...)
}

// appender keeps its file open for a second at most, so rotating that takes only a rename.
type appender struct {
	path   string
	server *slog.Logger

	mu   sync.Mutex // guards file
	file *os.File
}

func (a *appender) Write(record []byte) (n int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file == nil {
		if a.file, err = os.OpenFile(a.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
			time.AfterFunc(time.Second, a.close)
		}
	}
	if err == nil {
		n, err = a.file.Write(record)
	}
	if err != nil {
		a.server.Error("cannot write to the audit log", "error", err)
	}
	return n, err
}

func (a *appender) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.file.Close() // each write has had its own result
	a.file = nil
}
