package store

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

const (
	queued  = jobv1.JobState_JOB_STATE_QUEUED
	created = jobv1.JobState_JOB_STATE_CREATED
	started = jobv1.JobState_JOB_STATE_STARTED
	stopped = jobv1.JobState_JOB_STATE_STOPPED
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// open returns a store with a queued job for each "owner/id".
func open(t *testing.T, jobs ...string) *Store {
	s := must(Open(t.Context(), t.TempDir()+"/odd ?#%.db"))
	t.Cleanup(func() { s.Close() })
	for _, job := range jobs {
		owner, id, _ := strings.Cut(job, "/")
		must(0, s.Create(t.Context(), &jobv1.Job{
			Id: id, Owner: owner, CreatedAt: timestamppb.Now(),
			Request: &jobv1.RunJobRequest{Program: "true"}, Status: &jobv1.JobStatus{State: queued, Attempt: 1},
		}, 10))
	}
	return s
}

func TestCommitsAreSynced(t *testing.T) {
	var mode, synchronous string
	must(0, open(t).writer.QueryRow(`SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&mode, &synchronous))
	if mode != "wal" || synchronous != "2" {
		t.Errorf("journal_mode %s, synchronous %s", mode, synchronous)
	}
}

func TestANewerDatabaseIsRefused(t *testing.T) {
	path := t.TempDir() + "/jobd.db"
	s := must(Open(t.Context(), path))
	must(s.writer.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`))
	s.Close()
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}

func TestFind(t *testing.T) {
	s := open(t, "ann/abc1", "bob/abc2", "ann/abd")
	for _, c := range []struct {
		prefix, owner, want string
		err                 error
	}{
		{"abc1", "", "abc1", nil}, {"abc", "bob", "abc2", nil}, {"abc", "", "", ErrAmbiguous},
		{"abd", "bob", "", ErrNotFound}, {"a%", "", "", ErrNotFound},
	} {
		if row, err := s.Find(t.Context(), c.prefix, c.owner); row.GetId() != c.want || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %v, %v", c, row.GetId(), err)
		}
	}
}

func TestClaimsGoInOrderAndChangesAreFenced(t *testing.T) {
	s := open(t, "ann/z", "ann/a")
	if row := must(s.Claim(t.Context(), "", "boot")); row.GetId() != "z" || must(s.Active(t.Context()))[0].BootID != "boot" {
		t.Fatalf("claimed %v", row)
	}
	for i, c := range []struct {
		from, to jobv1.JobState
		attempt  int32
		err      error
	}{
		{queued, stopped, 1, ErrStale}, {created, stopped, 2, ErrStale}, {created, stopped, 1, nil}, {stopped, started, 1, worker.ErrTransition},
	} {
		if err := s.Advance(t.Context(), "z", c.from, &jobv1.JobStatus{State: c.to, Attempt: c.attempt}); !errors.Is(err, c.err) {
			t.Errorf("%d: got %v", i, err)
		}
	}
}

func TestADamagedRowDoesNotHideTheRest(t *testing.T) {
	s := open(t, "ann/a", "ann/b")
	must(s.writer.Exec(`UPDATE jobs SET request = x'ff' WHERE id = 'b'`))
	var seen []string
	must(0, s.List(t.Context(), "", 0, func(row Row) bool {
		seen = append(seen, row.GetRequest().GetProgram()+row.GetStatus().GetMessage())
		return true
	}))
	if got := strings.Join(seen, "|"); got != "its record in the database is damaged|true" {
		t.Errorf("got %q", got)
	}
}
