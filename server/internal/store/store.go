// Package store is the server's SQLite database. A write is on disk when it returns, and writes that
// come together share one sync.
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
	"sync"

	"github.com/pressly/goose/v3"
)

// ErrFull is the error for a write that the disk had no room for.
var ErrFull = errors.New("the server's disk is full")

//go:embed migrations/*.sql
var migrations embed.FS

const readers = 4

// Store is an open database.
type Store struct {
	writer  *pool // one connection, which only commitAll uses
	reader  *pool
	ballast ballast

	changes chan *change
	closing chan struct{}
	writing sync.WaitGroup
}

// Open opens the database at an absolute path, making or migrating it as needed.
func Open(ctx context.Context, path string) (*Store, error) {
	// It holds jobs' environments, and SQLite gives its other files the mode of this one.
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = file.Close()
	connect := func(connections int, pragmas ...string) *pool {
		query := url.Values{"_txlock": {"immediate"}, "_pragma": append(pragmas, "busy_timeout(10000)")}
		db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()) // fails only for an unknown driver
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		return &pool{db: db, searches: make(chan struct{}, connections-1)}
	}
	s := &Store{
		writer:  connect(1, "journal_mode(WAL)", "synchronous(FULL)", "wal_autocheckpoint(4000)", "journal_size_limit(33554432)", "cache_size(-8000)", "temp_store(MEMORY)"),
		reader:  connect(readers, "query_only(ON)"),
		changes: make(chan *change), closing: make(chan struct{}),
	}
	if s.ballast.file, err = os.OpenFile(path+"-ballast", os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		s.ballast.fill()
		err = s.migrate(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), s.Close())
	}
	s.writing.Go(s.commitAll)
	return s, nil
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.writer.db, files)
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
	close(s.closing)
	s.writing.Wait()
	return errors.Join(s.reader.db.Close(), s.writer.db.Close(), s.ballast.file.Close())
}
