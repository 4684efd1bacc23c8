package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// errOvertaken is the error for a change to a schedule that has changed, or gone, since it was read.
var errOvertaken = fmt.Errorf("%w has just changed; try again", ErrState)

// Entry is a stored schedule, without its job or flow, as it was when it was read.
type Entry struct {
	settings *jobv1.Schedule
	id       string
	// nextDue is zero while the schedule is paused.
	nextDue    time.Time
	version    int64
	inputsID   string
	inputBytes int64
}

const selectEntries = `SELECT id, owner, name, next_due, version, inputs, input_bytes, settings FROM schedules `

// loadEntries returns the schedules that a clause selects. A damaged one has only its owner and name.
func loadEntries(s *store.Session, clause string, args ...any) []Entry {
	var entries []Entry
	for row := range s.Rows(selectEntries+clause, args...) {
		e := Entry{settings: &jobv1.Schedule{}}
		var owner, name string
		var nextDue int64
		var settings []byte
		row.Scan(&e.id, &owner, &name, &nextDue, &e.version, &e.inputsID, &e.inputBytes, &settings)
		if proto.Unmarshal(settings, e.settings) != nil {
			e.settings = &jobv1.Schedule{Owner: owner, Name: name, Summary: store.DamagedRecord}
		}
		e.settings.Paused = nextDue == 0
		if nextDue != 0 {
			e.nextDue = time.Unix(0, nextDue)
			e.settings.NextAt = timestamppb.New(e.nextDue)
		}
		entries = append(entries, e)
	}
	return entries
}

func findEntry(s *store.Session, owner, name string) (Entry, error) {
	found := loadEntries(s, `WHERE owner = $1 AND name = $2`, owner, name)
	if len(found) == 0 {
		return Entry{}, cmp.Or(s.Err(), NoSuch(name))
	}
	return found[0], nil
}

// loadWhole returns a schedule with its job or flow, which may be megabytes.
func loadWhole(s *store.Session, e Entry) (*jobv1.Schedule, error) {
	var work []byte
	if !s.Get(`SELECT work FROM schedules WHERE id = $1`, e.id).Scan(&work) {
		return nil, cmp.Or(s.Err(), errOvertaken)
	}
	whole := proto.CloneOf(e.settings)
	if (proto.UnmarshalOptions{Merge: true}).Unmarshal(work, whole) != nil {
		return nil, errors.New(store.DamagedRecord)
	}
	return whole, nil
}

// moveOn gives a schedule its next due time, or a zero one for a pause. It returns [errOvertaken] if any other change
// has come since the entry was read, so of several nodes that act on one due time, one succeeds.
func moveOn(tx *store.Tx, e Entry, nextDue time.Time) error {
	if tx.Count(`UPDATE schedules SET version = version + 1, next_due = $3 WHERE id = $1 AND version = $2`, e.id, e.version, storedTime(nextDue)) == 0 {
		return errOvertaken
	}
	return nil
}

// storedTime returns a time as it is stored.
func storedTime(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// KeepsInputs reports whether a schedule's input files are those with an id.
func KeepsInputs(db *store.Store, id string) (bool, error) {
	s := db.Read()
	found := s.Exists(`SELECT 1 FROM schedules WHERE inputs = $1 AND inputs != ''`, id)
	return found, s.Err()
}

// InputIDs returns the ids under which all schedules' input files are kept.
func InputIDs(db *store.Store) ([]string, error) {
	s := db.Read()
	ids := store.Column[string](s, `SELECT inputs FROM schedules WHERE inputs != ''`)
	return ids, s.Err()
}
