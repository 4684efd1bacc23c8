package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T) *Store {
	s := must(Open(t.Context(), t.TempDir()+"/odd ?#%.db"))
	t.Cleanup(func() { s.Close() })
	return s
}

func TestCommitsAreSynced(t *testing.T) {
	var mode, synchronous string
	must(0, open(t).writer.db.QueryRow(`SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&mode, &synchronous))
	if mode != "wal" || synchronous != "2" {
		t.Errorf("journal_mode %s, synchronous %s", mode, synchronous)
	}
}

func TestANewerDatabaseIsRefused(t *testing.T) {
	path := t.TempDir() + "/jobd.db"
	s := must(Open(t.Context(), path))
	must(s.writer.db.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`))
	s.Close()
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}

func TestAChangeThatFailsSparesTheRestOfItsBatch(t *testing.T) {
	s, refusal := open(t), errors.New("refused")
	var announced []string
	add := func(name string, result error) *change {
		return &change{apply: func(tx *Tx) error {
			tx.Exec(`INSERT INTO users VALUES ($1, x'')`, name)
			tx.After(func() { announced = append(announced, name) })
			return result
		}}
	}
	batch := []*change{add("a", nil), add("b", refusal), add("a", nil), {apply: func(*Tx) error { return refusal }}, add("c", nil)}
	s.commit(slices.Clone(batch))
	for i, want := range []string{"<nil>", "refused", "UNIQUE", "refused", "<nil>"} {
		if !strings.Contains(fmt.Sprint(batch[i].err), want) {
			t.Errorf("change %d: got %v, want %s", i, batch[i].err, want)
		}
	}
	if got := fmt.Sprint(Column[string](s.Read(), `SELECT name FROM users ORDER BY name`), announced); got != "[a c] [a c]" {
		t.Errorf("stored and announced %s", got)
	}
}
