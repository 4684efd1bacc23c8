// Package storetest opens stores for tests.
package storetest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jobd/jobd/server/internal/store"
)

// Open returns a store that is closed at the end of the test. An empty URL stands for a new SQLite database.
func Open(t testing.TB, url string) *store.Store {
	t.Helper()
	db, err := open(t, url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func open(t testing.TB, url string) (*store.Store, error) {
	if url != "" {
		database, err := store.Connect(t.Context(), url)
		if err != nil {
			return nil, err
		}
		return store.New(database), nil
	}
	dir, err := os.MkdirTemp("/dev/shm", "jobd-test") // where a sync costs nothing
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return store.Open(t.Context(), filepath.Join(dir, "jobd.db"))
}
