package queue

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// Filter selects jobs. Each field that is set narrows it.
type Filter struct {
	States       []jobv1.JobState
	Failed       bool
	Owner, Pool  string
	Labels       map[string]string
	Since, Until time.Time
	// Search is the start of an id or a part of a job's [searchText] or, for members, of the item.
	Search string
	// Array selects its members, by index. Otherwise it is all the other jobs, newest first.
	Array *Job
	// After is the [Job.Position] of the last job of an earlier page.
	After int64
}

// Position returns where a list can go on from.
func (j Job) Position() int64 { return j.seq }

// query is a statement that is being put together.
type query struct {
	conditions []string
	args       []any
}

// where adds a condition, in which each ? stands for one of args.
func (q *query) where(condition string, args ...any) {
	for _, arg := range args {
		q.args = append(q.args, arg)
		condition = strings.Replace(condition, "?", fmt.Sprint("$", len(q.args)), 1)
	}
	q.conditions = append(q.conditions, condition)
}

// List visits at most limit jobs, until visit returns false.
func (q *Queue) List(ctx context.Context, f Filter, limit int, visit func(Job) bool) error {
	source, position, order := f.source()
	where := f.conditions(position)
	branches := []string{""}
	// To read the index of states in order, it is read once for each, and the results are merged.
	if len(f.States) > 0 && strings.Contains(source, "jobs_by_state") {
		branches = nil
		for _, state := range slices.Compact(slices.Sorted(slices.Values(f.States))) {
			branches = append(branches, fmt.Sprintf(" AND state = %d", state))
		}
	}
	for i, branch := range branches {
		branches[i] = fmt.Sprintf("SELECT %s FROM %s WHERE %s%s", position, source, strings.Join(where.conditions, " AND "), branch)
	}
	read := q.Store.Read()
	text := fmt.Sprintf("%s WHERE j.seq IN (%s ORDER BY 1 %s LIMIT %d) ORDER BY j.seq %[3]s", selectWholeJobs, strings.Join(branches, " UNION ALL "), order, limit)
	for row := range read.Search(ctx, text, where.args...) {
		if j, ok := scanWholeJob(row); !ok || !visit(j) {
			break
		}
	}
	return read.Err()
}

// source picks the index that is likely to leave the fewest rows to sift, since the planner has no
// statistics to go by.
func (f Filter) source() (tables, position, order string) {
	index := "jobs_listed"
	switch {
	case f.Array != nil:
		return "jobs {{notIndexed}}", "seq", "ASC"
	case len(f.Labels) > 0:
		return "labels {{joinInOrder}} jobs ON seq = job", "job", "DESC"
	case len(f.States) > 0 && !slices.Contains(f.States, stopped):
		index = "jobs_by_state"
	case f.Failed:
		index = "jobs_failed"
	case f.Owner != "":
		index = "jobs_by_owner"
	case f.Pool != "":
		index = "jobs_by_pool"
	case len(f.States) > 0:
		index = "jobs_by_state"
	}
	return `jobs {{indexedBy "` + index + `"}}`, "seq", "DESC"
}

func (f Filter) conditions(position string) (q query) {
	if f.Array != nil {
		q.where("seq > ? AND seq <= ?", max(f.Array.seq, f.After), f.Array.last())
	} else if q.where("id IS NOT NULL"); f.After != 0 {
		q.where(position+" < ?", f.After)
	}
	for i, name := range slices.Sorted(maps.Keys(f.Labels)) {
		if i == 0 && f.Array == nil {
			q.where("name = ? AND value = ?", name, f.Labels[name])
		} else {
			q.where("EXISTS (SELECT 1 FROM labels l WHERE l.name = ? AND l.value = ? AND l.job = root)", name, f.Labels[name])
		}
	}
	if len(f.States) > 0 {
		q.where("+state IN (" + strings.ReplaceAll(strings.Trim(fmt.Sprintf("%d", f.States), "[]"), " ", ",") + ")")
	}
	if f.Failed {
		q.where("failed > 0")
	}
	if f.Owner != "" {
		q.where("owner = ?", f.Owner)
	}
	if f.Pool != "" {
		q.where("pool = ?", f.Pool)
	}
	if text := strings.ToLower(f.Search); text != "" && f.Array != nil {
		q.where("{{position}}(LOWER(COALESCE(NULLIF(item, ''), CAST(idx AS TEXT))), ?) > 0", strings.Map(lowerASCII, f.Search))
	} else if text != "" {
		q.where("({{position}}(id, ?) = 1 OR EXISTS (SELECT 1 FROM requests r WHERE r.job = root AND {{position}}(r.text, ?) > 0))", text, text)
	}
	if since := nanoseconds(f.Since); !f.Since.IsZero() {
		q.where(position+" >= ? AND created_at >= ?", since, since)
	}
	if until := nanoseconds(f.Until); !f.Until.IsZero() {
		if q.where("created_at < ?", until); f.Array == nil {
			q.where(position+" < ? + (SELECT skew FROM totals)", until)
		}
	}
	return q
}

func searchText(r *jobv1.RunJobRequest) string {
	words := append([]string{r.GetName(), strings.TrimSpace(r.GetImage() + " " + r.GetProgram())}, r.GetArgs()[:min(len(r.GetArgs()), 1000)]...)
	return strings.ToLower(fmt.Sprintf("%.1000s", strings.Join(words, " ")))
}

// nanoseconds is [time.Time.UnixNano] for any time. It leaves room for a sum.
func nanoseconds(t time.Time) int64 { return min(int64(t.Sub(time.Unix(0, 0))), math.MaxInt64/2) }

// MembersFrom returns some of an array's members in order, from the first with at least this index.
func (q *Queue) MembersFrom(array Job, index int64, count int) ([]Job, error) {
	read := q.Store.Read()
	return loadAll(read, `WHERE j.root = $1 AND j.idx >= $2 ORDER BY j.idx LIMIT $3`, array.seq, index, count), read.Err()
}

// ClaimedMembers returns the first indexes of those that have been.
func (q *Queue) ClaimedMembers(array Job, count int) ([]int64, error) {
	read := q.Store.Read()
	return store.Column[int64](read, `SELECT idx FROM jobs WHERE seq > $1 AND seq <= $2 AND boot_id != '' ORDER BY seq LIMIT $3`, array.seq, array.last(), count), read.Err()
}

// Running returns the jobs and members that have left the queue and not ended: owner's or, if that is empty, all.
func (q *Queue) Running(owner string) ([]Job, error) {
	read := q.Store.Read()
	return loadAll(read, `WHERE j.seq IN (`+selectRunning+` AND $1 IN ('', owner)) ORDER BY j.seq`, owner), read.Err()
}

// CountRunning counts all of those, by pool and state.
func (q *Queue) CountRunning() (map[string]map[jobv1.JobState]int, error) {
	read, counts := q.Store.Read(), map[string]map[jobv1.JobState]int{}
	for row := range read.Rows(`SELECT pool, state, COUNT(*) FROM jobs WHERE seq IN (` + selectRunning + `) GROUP BY pool, state`) {
		var pool string
		var state jobv1.JobState
		var count int
		if row.Scan(&pool, &state, &count); counts[pool] == nil {
			counts[pool] = map[jobv1.JobState]int{}
		}
		counts[pool][state] = count
	}
	return counts, read.Err()
}

// lowerASCII does what LOWER does to an item, in either database.
func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}

// Checkpointed returns the jobs that ended in a checkpoint on this node.
func (q *Queue) Checkpointed() (jobs []Job, _ error) {
	read := q.Store.Read()
	const unsuccessful = `WHERE j.seq IN (SELECT seq FROM jobs {{indexedBy "jobs_failed"}} WHERE id IS NOT NULL AND failed > 0 AND node = $1)`
	for row := range read.Rows(selectJobs+unsuccessful, q.Node) {
		j, ok := scanJob(row)
		if ok && j.GetStatus().GetReason() == jobv1.EndReason_END_REASON_CHECKPOINTED {
			jobs = append(jobs, j)
		}
	}
	return jobs, read.Err()
}
