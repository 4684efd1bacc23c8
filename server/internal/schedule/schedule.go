// Package schedule submits jobs and flows at set times.
//
// A schedule is a row with its next due time. [Schedules] adds, reads and changes those rows for the API, and each node's
// [Timer] acts on the ones that are due. A run is stored in the same transaction that moves the due time on, and only
// if the row has not changed since it was read. So each due time makes one run or one record of why it made none,
// whichever node gets there first and wherever a crash falls.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/wake"
)

var (
	// ErrNotFound is the error for a schedule that does not exist.
	ErrNotFound = errors.New("no such schedule")
	// ErrExists is the error for a name that its owner has given to another schedule.
	ErrExists = errors.New("you have a schedule with that name; --replace puts this one in its place")
	// ErrTooMany is the error for an owner who has as many schedules as one may.
	ErrTooMany = fmt.Errorf("too many schedules: the limit is %d for one user", maxSchedules)
	// ErrState is the error for a change that a schedule's state does not allow. Its text begins a sentence.
	ErrState = errors.New("the schedule")
)

const (
	maxSchedules = 100
	maxKeep      = 1000
)

var validName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// NoSuch returns the [ErrNotFound] for a name.
func NoSuch(name string) error { return fmt.Errorf("%w: %.70q", ErrNotFound, name) }

// Admitter checks and submits what schedules run. It is an [admission.Scheduled].
type Admitter interface {
	Accept(ctx context.Context, caller policy.User, schedule *jobv1.Schedule) (admission.Accepted, error)
	Release(ctx context.Context, inputsID string)
	Submit(ctx context.Context, due admission.Due) ([]*job.Spec, error)
}

// Config sets up [Schedules] and their [Timer].
type Config struct {
	Store    *store.Store
	Admitter Admitter
	Jobs     *queue.Jobs
	FlowRuns *queue.FlowRuns
	// RemoveJob deletes a job that has ended, with its output and files.
	RemoveJob func(context.Context, queue.Job) error
	// Now reads the clock that all nodes share.
	Now    func() (time.Time, error)
	Audit  audit.Log
	Logger *slog.Logger
}

// Schedules is all users' schedules. It is safe for concurrent use.
type Schedules struct {
	config   Config
	outcomes outcomes
	// changed tells this node's timer of a new due time.
	changed wake.Signal
}

// New returns the schedules in a store, and the timer that runs them on this node.
func New(config Config) (*Schedules, *Timer) {
	s := &Schedules{config: config, outcomes: outcomes{jobs: config.Jobs, flows: config.FlowRuns}, changed: wake.New()}
	return s, &Timer{config: config, outcomes: s.outcomes, changed: s.changed}
}

// Add stores one of a caller's schedules, and returns warnings about it. It takes over the schedule.
func (s *Schedules) Add(ctx context.Context, caller policy.User, schedule *jobv1.Schedule, replace bool) (warnings []string, _ error) {
	now, err := s.config.Now()
	if err != nil {
		return nil, err
	}
	settings, err := settingsOf(caller, schedule, now)
	if err != nil {
		return nil, err
	}
	// A refusal that comes now spares the inputs' way to the disk. The transaction has the last word.
	if _, err := findReplaced(s.config.Store.Read(), settings, replace); err != nil {
		return nil, err
	}
	accepted, err := s.config.Admitter.Accept(ctx, caller, schedule)
	if err != nil {
		return nil, err
	}

	added := Entry{settings: settings, id: uuid.NewString(), inputsID: accepted.InputsID, inputBytes: accepted.InputBytes}
	var replaced Entry
	err = s.config.Store.WriteNewWork(func(tx *store.Tx) (err error) {
		replaced, err = findReplaced(&tx.Session, settings, replace)
		if err == nil {
			put(tx, inherit(replaced, added, now), &jobv1.Schedule{Job: schedule.GetJob(), Flow: schedule.GetFlow()})
			queue.AddKeptFiles(tx, caller.GetName(), added.inputBytes-replaced.inputBytes)
		}
		return err
	})
	switch {
	case err == nil:
		s.changed.Notify()
		s.config.Admitter.Release(ctx, replaced.inputsID)
	case !errors.Is(err, store.ErrUnavailable): // after which it may have been stored all the same
		s.config.Admitter.Release(ctx, added.inputsID)
	}
	return accepted.Warnings, err
}

// settingsOf checks a new schedule but for its job or flow, and returns the rest of it with the defaults filled in.
func settingsOf(caller policy.User, s *jobv1.Schedule, now time.Time) (*jobv1.Schedule, error) {
	settings := &jobv1.Schedule{
		Name:      s.GetName(),
		Cron:      s.GetCron(),
		Timezone:  s.GetTimezone(),
		Every:     s.GetEvery(),
		Overlap:   cmp.Or(s.GetOverlap(), jobv1.Overlap_OVERLAP_SKIP),
		CatchUp:   cmp.Or(s.GetCatchUp(), jobv1.CatchUp_CATCH_UP_ONE),
		Keep:      s.GetKeep(),
		Owner:     caller.GetName(),
		CreatedAt: timestamppb.New(now.Truncate(time.Second)),
		Summary:   fmt.Sprintf("%.200s", cmp.Or(s.GetFlow().GetName(), job.Summarize(s.GetJob()), s.GetJob().GetImage())),
		IsFlow:    s.GetFlow() != nil,
	}
	if settings.GetCron() != "" {
		settings.Timezone = cmp.Or(settings.GetTimezone(), "UTC")
	}
	switch {
	case !validName.MatchString(s.GetName()):
		return nil, policy.Invalid("a schedule needs a name of up to 64 letters, digits and _.-, and %.70q is none", s.GetName())
	case s.GetKeep() < 0 || s.GetKeep() > maxKeep:
		return nil, policy.Invalid("--keep must be from 1 to %d, or 0 to remove nothing", maxKeep)
	case jobv1.Overlap_name[int32(s.GetOverlap())] == "" || jobv1.CatchUp_name[int32(s.GetCatchUp())] == "":
		return nil, policy.Invalid("overlap or catch_up has a value that this server does not know")
	}
	_, err := timetableOf(settings)
	return settings, err
}

// findReplaced returns the schedule whose place a new one takes, or the zero value if it adds to its owner's.
func findReplaced(s *store.Session, settings *jobv1.Schedule, replace bool) (Entry, error) {
	old, err := findEntry(s, settings.GetOwner(), settings.GetName())
	switch {
	case err == nil && !replace:
		return Entry{}, ErrExists
	case !errors.Is(err, ErrNotFound):
		return old, err
	case s.Exists(`SELECT 1 FROM schedules WHERE owner = $1 LIMIT 1 OFFSET $2`, settings.GetOwner(), maxSchedules-1):
		return Entry{}, ErrTooMany
	}
	return Entry{}, s.Err()
}

// inherit returns a new entry with what it keeps from the one that it replaces, if any, and with its first due time.
func inherit(old, added Entry, now time.Time) Entry {
	times, _ := timetableOf(added.settings) // settingsOf has checked it
	added.nextDue = times.next(now)
	if old.id == "" {
		return added
	}
	added.id = old.id
	added.version = old.version + 1
	was := old.settings
	added.settings = proto.CloneOf(added.settings)
	sameTimes := was.GetCron() == added.settings.GetCron() && was.GetTimezone() == added.settings.GetTimezone() &&
		proto.Equal(was.GetEvery(), added.settings.GetEvery())
	if sameTimes {
		added.settings.CreatedAt = was.GetCreatedAt()
	}
	if sameTimes || was.GetPaused() {
		added.nextDue = old.nextDue
	}
	return added
}

// put writes a schedule's row, in place of any with its id.
func put(tx *store.Tx, e Entry, work *jobv1.Schedule) {
	tx.Exec(`DELETE FROM schedules WHERE id = $1`, e.id)
	tx.Wipe() // its variables may be secrets
	tx.Exec(`INSERT INTO schedules (id, owner, name, next_due, version, pruning, inputs, input_bytes, settings, padding, work)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		e.id, e.settings.GetOwner(), e.settings.GetName(), storedTime(e.nextDue), e.version, e.settings.GetKeep() > 0,
		e.inputsID, e.inputBytes, tx.Encode(e.settings), store.Padding, tx.Encode(work))
}
