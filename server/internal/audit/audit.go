// Package audit records who did what, and when, as lines of JSON.
package audit

import (
	"log/slog"
	"path/filepath"
)

// version is that of the records' format.
const version = 1

// Log is safe for concurrent use.
type Log struct {
	logger *slog.Logger
	file   *appender
}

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
	file := &appender{path: filepath.Join(dir, "audit.log"), server: server}
	both := slog.NewMultiHandler(slog.NewJSONHandler(file, options), server.With("audit", true).Handler())
	return Log{slog.New(both), file}
}

// Record notes a user's action, and returns once that is synced. The details are keys and values, as for slog.
func (l Log) Record(user, action string, details ...any) {
	l.logger.Info(action, append([]any{"user", user}, details...)...)
	l.file.sync()
}

// RecordEach is Record for several actions of one kind, which share a sync.
func (l Log) RecordEach(user, action string, each [][]any) {
	for _, details := range each {
		l.logger.Info(action, append([]any{"user", user}, details...)...)
	}
	l.file.sync()
}

// Deny notes a refusal. It is synced within a second, so that a flood of refused calls causes no flood of syncs.
func (l Log) Deny(user string, details ...any) {
	l.logger.Info("deny", append([]any{"user", user}, details...)...)
}
