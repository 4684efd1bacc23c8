package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/store"
)

// connectPause is the time between two tries at a database that is not up yet.
const connectPause = 250 * time.Millisecond

func databasePath(stateDir string) string { return filepath.Join(stateDir, "jobd.db") }

func lockPath(stateDir string) string { return filepath.Join(stateDir, "lock") }

// lockState makes a state directory this process's alone, until the file is closed.
func lockState(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(lockPath(dir), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	// Unlike a flock, this lock is not shared with a child that is forked just as jobd dies.
	if err := unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("another jobd is using %s; stop it, or give another --state-dir", dir)
	}
	return lock, nil
}

// openStore opens the database that the settings name. In a cluster it also returns that as the PostgreSQL that it is.
func openStore(ctx context.Context, c *config.Config) (*store.Store, *store.Postgres, error) {
	if c.Database != "" {
		database, err := store.Connect(ctx, c.Database)
		if err != nil {
			return nil, nil, fmt.Errorf("--database: %w", store.Cause(err))
		}
		return store.New(database), database, nil
	}
	owner, err := cluster.ReadNodeFile(c.StateDir)
	if err != nil {
		return nil, nil, err
	}
	if owner.Name != "" {
		return nil, nil, fmt.Errorf("%s belongs to the node %s of a cluster, so give its --database", c.StateDir, owner.Name)
	}
	db, err := store.Open(ctx, databasePath(c.StateDir))
	return db, nil, err
}

// awaitStore is openStore for a server that is starting. It waits for a cluster's database for as long as the node's lease.
func awaitStore(ctx context.Context, c *config.Config, log *slog.Logger) (*store.Store, *store.Postgres, error) {
	_, err := os.Stat(databasePath(c.StateDir))
	if err == nil && c.Database != "" {
		return nil, nil, fmt.Errorf("%s has a database of its own; jobd migrate moves it into the cluster's, or give another --state-dir", c.StateDir)
	}
	deadline := time.Now().Add(time.Duration(c.Lease))
	for tries := 0; ; tries++ {
		db, database, err := openStore(ctx, c)
		if !errors.Is(err, store.ErrUnavailable) || time.Now().After(deadline) || ctx.Err() != nil {
			return db, database, err
		}
		if tries == 0 {
			log.Warn("waiting for the database", "error", err)
		}
		time.Sleep(connectPause)
	}
}
