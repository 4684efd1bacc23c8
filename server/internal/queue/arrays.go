package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// These are the values of jobs.failed. An array ends as its first member with the lowest value above 0 did.
const (
	notFailed = iota
	didNotSucceed
	givenUpOn
)

const (
	// membersPerInsert bounds the memory that one statement's members take.
	membersPerInsert = 1024
	// maxArrayKilled bounds the killed processes that an array's status names.
	maxArrayKilled = 10
)

// arrayChanges keeps arrays in step with their members, during one transaction.
//
// A member starts out waiting. Its array releases members in order, so that at most parallel are ready or running.
type arrayChanges struct {
	t *txn
	// pending has the arrays that have yet to be advanced, by seq.
	pending map[int64]*arrayDelta
}

// arrayDelta is what is to be added to an array's row.
type arrayDelta struct {
	running   int
	succeeded int
	failed    int
	free      int
	files     int64
	usage     *store.ArrayUsage // of the members that have ended, if any has one
}

// touch has an array advanced before the transaction goes on. For any other job it does nothing.
func (a *arrayChanges) touch(seq int64) *arrayDelta {
	if a.pending[seq] == nil {
		a.pending[seq] = &arrayDelta{}
	}
	return a.pending[seq]
}

// insert adds the members of an array that has just been stored.
func (a *arrayChanges) insert(seq int64, spec job.Spec) {
	settings := spec.Request.GetArray()
	a.t.Exec(`INSERT INTO arrays (job, free, tolerance) VALUES ($1, $2, $3)`, seq, settings.GetParallel(), settings.GetMaxFailures())
	offset := 0
	for members := range slices.Chunk(spec.Members, membersPerInsert) {
		var rows [][4]any
		for _, m := range members {
			offset++
			rows = append(rows, [...]any{offset, m.Index, m.Item, encodeCells(&a.t.Session, m.Values)})
		}
		a.t.Exec(`INSERT INTO jobs (seq, root, idx, item, cells, waits,
				owner, pool, created_at, priority, millicpus, memory, gpus, reserves, needs, unreserved_memory, timeout, job_group, gated)
			SELECT seq + CAST(m.value ->> 0 AS {{int}}), seq, CAST(m.value ->> 1 AS {{int}}), m.value ->> 2, m.value ->> 3, 1,
				owner, pool, created_at, priority, millicpus, memory, gpus, reserves, needs, unreserved_memory, timeout, job_group, gated
			FROM jobs, {{jsonElements "$2" "m"}} WHERE seq = $1`, seq, a.t.JSON(rows))
	}
	a.advance(seq)
}

// reset gives an array of which no member has begun the settings of a new spec, and has it release its members anew.
func (a *arrayChanges) reset(array Job, spec job.Spec) {
	settings := spec.Request.GetArray()
	a.t.Exec(`UPDATE jobs SET waits = 1 WHERE seq > $1 AND seq <= $2 AND waits = 0`, array.seq, array.lastSeq())
	a.t.Exec(`UPDATE arrays SET free = $2, tolerance = $3 WHERE job = $1`, array.seq, settings.GetParallel(), settings.GetMaxFailures())
	a.touch(array.seq)
}

// countMember counts a member that has entered or left the queue, or has ended.
func (a *arrayChanges) countMember(m Job, running int) {
	delta := a.touch(m.rootSeq)
	delta.running += running
	waitsAgain := m.waits > 0
	if m.released && (m.Ended() || waitsAgain) {
		delta.free++
	}
	if !m.Ended() {
		return
	}
	if m.Status.GetSucceeded() {
		delta.succeeded++
	} else {
		delta.failed++
	}
	if usage := m.Status.GetUsage(); usage != nil {
		delta.usage = cmp.Or(delta.usage, &store.ArrayUsage{})
		delta.usage.Add(usage)
	}
}

// noteMemberStatus makes an array's status tell of the first fallback among its members, of their image, and of what
// had to be killed in them.
func (a *arrayChanges) noteMemberStatus(seq int64, member *job.Status) {
	if member.GetFallback() == "" && member.GetImageDigest() == "" && len(member.GetKilled()) == 0 {
		return
	}
	array := a.t.load(seq)
	known := len(array.Status.GetKilled())
	array.Status.Killed = addKilled(array.Status.GetKilled(), member.GetKilled())
	changed := len(array.Status.GetKilled()) > known
	if array.Status.GetFallback() == "" && member.GetFallback() != "" {
		array.Status.Runtime = member.GetRuntime()
		array.Status.Fallback = member.GetFallback()
		changed = true
	}
	// Two digests are enough to show that the members did not all have the same image.
	digests := splitDigests(array.Status.GetImageDigest())
	if member.GetImageDigest() != "" && len(digests) < 2 && !slices.Contains(digests, member.GetImageDigest()) {
		array.Status.ImageDigest = strings.Join(append(digests, member.GetImageDigest()), ",")
		changed = true
	}
	if changed {
		a.t.rewriteStatus(array)
	}
}

// addKilled names each command once, up to [maxArrayKilled]. Past that it still adds the first that was at work.
func addKilled(named, more []*jobv1.KilledProcess) []*jobv1.KilledProcess {
	for _, process := range more {
		isNamed := slices.ContainsFunc(named, func(other *jobv1.KilledProcess) bool {
			return other.GetCommand() == process.GetCommand() && other.GetWorking() == process.GetWorking()
		})
		firstAtWork := process.GetWorking() && !slices.ContainsFunc(named, (*jobv1.KilledProcess).GetWorking)
		if !isNamed && (len(named) < maxArrayKilled || firstAtWork) {
			named = append(named, &jobv1.KilledProcess{Command: process.GetCommand(), Working: process.GetWorking()})
		}
	}
	return named
}

// gaveUpOn reports whether a job is a member of an array that has reached its max_failures.
func (a *arrayChanges) gaveUpOn(j Job) bool {
	if !j.IsMember() {
		return false
	}
	return a.t.Exists(`SELECT 1 FROM arrays WHERE job = $1 AND tolerance > 0 AND failed + $2 >= tolerance`,
		j.rootSeq, a.touch(j.rootSeq).failed)
}

// flush writes the pending deltas, and advances their arrays.
func (a *arrayChanges) flush() {
	for _, seq := range slices.Sorted(maps.Keys(a.pending)) {
		delta := *a.pending[seq]
		delete(a.pending, seq)
		if delta != (arrayDelta{}) {
			a.t.Exec(`UPDATE arrays SET running = running + $2, succeeded = succeeded + $3, failed = failed + $4, free = free + $5,
				file_bytes = file_bytes + $6 WHERE job = $1`, seq, delta.running, delta.succeeded, delta.failed, delta.free, delta.files)
		}
		if delta.usage != nil {
			delta.usage.AddTo(a.t.Tx, seq)
		}
		a.advance(seq)
	}
}

// advance does what an array's counts now call for: it starts, releases members, gives up or ends.
func (a *arrayChanges) advance(seq int64) {
	t := a.t
	var state job.State
	var size, free, maxFailures, running, ended, failed int
	var waiting, held, paused bool
	var group groupKey
	found := t.Get(`SELECT state, size, waits > 0 OR due > 0, held, paused, owner, job_group,
			free, tolerance, running, succeeded + a.failed, a.failed
		FROM arrays a JOIN jobs ON seq = job WHERE job = $1`, seq).
		Scan(&state, &size, &waiting, &held, &paused, &group.owner, &group.name, &free, &maxFailures, &running, &ended, &failed)
	if !found || job.IsFinal(state) {
		return
	}
	if running > 0 && state == job.Queued {
		array := t.load(seq)
		t.move(&array, &job.Status{State: job.Started, StartedAt: timestamppb.New(t.now)})
	}
	if held || paused {
		a.notePause(seq)
	}
	t.groups.touch(group)

	switch {
	case ended == size:
		a.end(t.load(seq))
	case ended+running == size: // no member is queued
		t.dependents.addStarted(seq)
	case maxFailures > 0 && failed >= maxFailures:
		message := fmt.Sprintf("%s, since its array gave up after %d failed", stoppedInQueue, maxFailures)
		a.endQueuedMembers(t.load(seq), t.ending(job.Stopped, job.Cancelled, message), givenUpOn)
		a.advance(seq)
	case free > 0 && !waiting && !held:
		released := t.Count(`UPDATE jobs SET waits = 0, lift = (SELECT array_row.lift FROM jobs array_row WHERE array_row.seq = $1)
			WHERE seq IN (SELECT seq FROM `+unreleasedMembers+` ORDER BY seq LIMIT $3)`, seq, seq+int64(size), free)
		t.Exec(`UPDATE arrays SET free = free - $2 WHERE job = $1`, seq, released)
	}
}

// unreleasedMembers selects those that wait only for their array to release them. $1 and $2 are its seq and its last.
const unreleasedMembers = `jobs {{indexedBy "members_unreleased"}}
	WHERE idx IS NOT NULL AND waits > 0 AND due = 0 AND held = 0 AND seq > $1 AND seq <= $2`

// end gives an array whose members have all ended the outcome of the first that failed, or else of the first.
func (a *arrayChanges) end(array Job) {
	t := a.t
	counts := array.Status.GetArray()
	decisive := array.seq + 1
	if counts.GetFailed() > 0 {
		t.Get(`SELECT seq FROM jobs WHERE seq > $1 AND seq <= $2 AND failed > 0 ORDER BY failed, seq LIMIT 1`,
			array.seq, array.lastSeq()).Scan(&decisive)
	}
	member := t.load(decisive)
	if t.Err() != nil {
		return
	}

	message := fmt.Sprintf("%d of %d members succeeded", counts.GetSucceeded(), counts.GetSize())
	if counts.GetFailed() > 0 {
		message += fmt.Sprintf("; member %d: %s", member.Member.Index, member.Status.GetMessage())
	}
	status := t.ending(member.State(), member.Status.GetReason(), message)
	status.Succeeded = counts.GetFailed() == 0
	status.ExitCode = member.Status.ExitCode
	status.Signal = member.Status.GetSignal()
	status.StartFailure = member.Status.GetStartFailure()
	status.Hints = member.Status.GetHints()
	status.StartedAt = array.Status.GetStartedAt()
	status.Usage = store.ReadArrayUsage(&t.Session, array.seq)
	t.move(&array, status)
}

// endQueuedMembers is [txn.move] for all of an array's queued members at once. The array must then be advanced.
func (a *arrayChanges) endQueuedMembers(array Job, status *job.Status, outcome int) {
	const queuedMembers = `seq > $1 AND seq <= $2 AND state = 6`
	t := a.t
	const awaited = `SELECT DISTINCT seq, idx FROM dependencies {{joinInOrder}} jobs ON seq = prior
		WHERE prior > $1 AND prior <= $2 AND state = 6`
	for row := range t.Rows(awaited, array.seq, array.lastSeq()) {
		var seq, index int64
		row.Scan(&seq, &index)
		t.dependents.add(Job{seq: seq, ID: job.MemberID(array.Root, &index), Status: status})
	}
	t.Exec(`INSERT INTO events (seq, id, idx, owner, state, attempt)
		SELECT `+lastEvent+` + ROW_NUMBER() OVER (ORDER BY seq), $3, idx, owner, $4, attempt
		FROM jobs WHERE `+queuedMembers, array.seq, array.lastSeq(), array.Root, status.GetState())
	count := t.Count(`UPDATE jobs SET state = $3, status = $4, failed = $5, ended_at = $6, waits = 0, due = 0 WHERE `+queuedMembers,
		array.seq, array.lastSeq(), status.GetState(), t.Encode(status), outcome, t.now.UnixNano())
	t.Exec(`UPDATE arrays SET failed = failed + $2 WHERE job = $1`, array.seq, count)
	t.counters.addDemand(array, -int(count), 0)
	t.groups.touch(array.groupKey())
	t.After(func() { t.core.Metrics.Ended(array.Pool, status, int(count)) })
	t.wakeWatchers(array.Root)
}
