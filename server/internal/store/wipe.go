package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/jobd/jobd/server/internal/wake"
)

// Three things together take a removed job's variables out of SQLite's files:
//
//   - secure_delete overwrites a row with zeros when it is deleted.
//   - [Padding] keeps SQLite from having left copies of the row elsewhere.
//   - A wiper empties the write-ahead log, which holds earlier versions of the pages.

// Padding is a column's value that pushes the columns after it out of their row's own page. SQLite moves rows between
// pages as others are deleted, and may leave a copy behind, but it never copies the overflow pages of a row.
var Padding = make([]byte, 4096)

const (
	// wipeDelay lets many deletions share one wipe, since commits are slower until the log has grown again.
	wipeDelay = 5 * time.Second
	// firstWiped is the first version of the database in which nothing deleted stays.
	firstWiped = 4
)

// Wipe has what the transaction deletes taken out of the database's files, within seconds of its commit.
// PostgreSQL has no such means.
func (tx *Tx) Wipe() {
	if file, ok := tx.store.db.(*sqliteFile); ok {
		tx.After(file.wiper.asked.Notify)
	}
}

// wiper empties the write-ahead log, a little after it is asked to.
type wiper struct {
	// db gives up quickly on a long read, since writers wait meanwhile.
	db    *sql.DB
	asked wake.Signal
	stop  context.CancelFunc
	done  chan struct{}
}

// startWiper waits for as long as hasSpace is false: on a full disk, the log's space is needed for results.
func startWiper(path string, hasSpace func() bool) *wiper {
	ctx, stop := context.WithCancel(context.Background())
	w := &wiper{
		db:    openPool(path, 1, 100*time.Millisecond, "synchronous(FULL)").db,
		asked: wake.New(),
		stop:  stop,
		done:  make(chan struct{}),
	}
	go func() {
		defer close(w.done)
		for w.await(ctx) {
			if !hasSpace() || !w.emptyLog() {
				w.asked.Notify()
			}
		}
	}()
	return w
}

// await returns when a wipe is due, or with false once ctx has ended.
func (w *wiper) await(ctx context.Context) bool {
	select {
	case <-w.asked:
	case <-ctx.Done():
		return false
	}
	select {
	case <-time.After(wipeDelay):
		return true
	case <-ctx.Done():
		w.asked.Notify() // for Close
		return false
	}
}

func (w *wiper) emptyLog() (done bool) {
	var busy, frames, copied int
	err := w.db.QueryRow(`PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &copied)
	return err == nil && busy == 0
}

// rewrite takes out what was deleted before the database had version [firstWiped]. That needs room for two more copies
// of the database. Without it, those bytes stay until their pages are used again.
func (w *wiper) rewrite(ctx context.Context) {
	_, _ = w.db.ExecContext(ctx, `VACUUM`)
	w.emptyLog()
}

// Close tries a wipe that is due once. SQLite also deletes the log as its last connection closes.
func (w *wiper) Close() error {
	w.stop()
	<-w.done
	if len(w.asked) > 0 { // another process may have the database open, and so keep the log
		w.emptyLog()
	}
	return w.db.Close()
}

// needsRewrite reports whether a database exists, and has a version before [firstWiped].
func needsRewrite(ctx context.Context, db *sql.DB) bool {
	var version int
	err := db.QueryRowContext(ctx, `SELECT MAX(version_id) FROM goose_db_version`).Scan(&version)
	return err == nil && version < firstWiped
}
