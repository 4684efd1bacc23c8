// Package store keeps jobs in SQLite. A write is on disk when it returns.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// ErrFull is the error for a write that the disk had no room for.
var ErrFull = errors.New("the server's disk is full")

//go:embed migrations/*.sql
var migrations embed.FS

const readers = 4

// Store is an open database.
type Store struct {
	writer  *sql.DB // one connection, so that writers queue here and never meet SQLITE_BUSY
	reader  *sql.DB
	ballast ballast
}

// Open opens the database at an absolute path, making or migrating it as needed.
func Open(ctx context.Context, path string) (*Store, error) {
	// It holds jobs' environments, and SQLite gives its other files the mode of this one.
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = file.Close()
	connect := func(connections int, pragmas ...string) *sql.DB {
		query := url.Values{"_txlock": {"immediate"}, "_pragma": append(pragmas, "busy_timeout(10000)")}
		db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()) // fails only for an unknown driver
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		return db
	}
	s := &Store{
		writer: connect(1, "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)"),
		reader: connect(readers, "query_only(ON)"),
	}
	if s.ballast.file, err = os.OpenFile(path+"-ballast", os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		s.ballast.fill()
		err = s.migrate(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), s.Close())
	}
	return s, nil
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.writer, files)
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	found, known, err := provider.GetVersions(ctx)
	if err == nil && found > known {
		return fmt.Errorf("a newer release wrote it: its version is %d, and this release knows %d", found, known)
	}
	return err
}

// Close closes the database.
func (s *Store) Close() error {
	return errors.Join(s.reader.Close(), s.writer.Close(), s.ballast.file.Close())
}

// admit is write for a change that takes on new work, which a nearly full disk must refuse.
func (s *Store) admit(ctx context.Context, change func(context.Context, *sql.Tx) error) error {
	if !s.ballast.fill() {
		return ErrFull
	}
	return s.transact(ctx, change)
}

// write runs change in a transaction. It ignores the end of ctx, so its result tells what happened.
func (s *Store) write(ctx context.Context, change func(context.Context, *sql.Tx) error) error {
	for {
		if err := s.transact(ctx, change); !errors.Is(err, ErrFull) || !s.ballast.release() {
			return err
		}
	}
}

func (s *Store) transact(ctx context.Context, change func(context.Context, *sql.Tx) error) error {
	ctx = context.WithoutCancel(ctx)
	tx, err := s.writer.BeginTx(ctx, nil)
	if err == nil {
		defer tx.Rollback() //nolint:errcheck // it has nothing to do after a commit
		if err = change(ctx, tx); err == nil {
			err = tx.Commit()
		}
	}
	if cause, ok := errors.AsType[*sqlite.Error](err); ok && cause.Code() == sqlite3.SQLITE_FULL {
		return ErrFull
	}
	return err
}
