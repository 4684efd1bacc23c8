package ledger

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jobd/jobd/server/internal/store"
)

// endOfTime is later than any attempt, and leaves room to round up to a day.
const endOfTime = math.MaxInt64 / 2

// reader adds up the ledger between two times, by one grouping.
type reader struct {
	session      *store.Session
	by           Grouping
	owner        string
	daily        bool
	since, until int64 // in Unix nanoseconds
	sums         map[group]*amounts
}

func newReader(session *store.Session, q Query, by Grouping, owner string) *reader {
	nanoseconds := func(t time.Time) int64 { return min(max(0, int64(t.Sub(time.Unix(0, 0)))), endOfTime) }
	r := &reader{session: session, by: by, owner: owner, daily: q.Daily, sums: map[group]*amounts{}}
	r.since = nanoseconds(q.Since)
	r.until = endOfTime
	if !q.Until.IsZero() {
		r.until = nanoseconds(q.Until)
	}
	return r
}

// read takes the whole days from their sums, and what lies before and after them from the attempts' own rows.
func (r *reader) read(ctx context.Context) map[group]*amounts {
	const length = int64(day)
	firstWhole := (r.since + length - 1) / length
	afterWhole := r.until / length
	if firstWhole > afterWhole {
		r.readPartOfDay(ctx, r.since, r.until)
		return r.sums
	}
	r.readPartOfDay(ctx, r.since, firstWhole*length)
	r.readDays(ctx, firstWhole, afterWhole)
	r.readPartOfDay(ctx, afterWhole*length, r.until)
	return r.sums
}

// groupColumns returns the expressions of a [group].
func (r *reader) groupColumns() string {
	key := "owner"
	switch {
	case r.by.Label != "":
		key = "value"
	case r.by.ByPool:
		key = "pool"
	}
	if r.daily {
		return key + ", day"
	}
	return key + ", 0"
}

func (r *reader) readDays(ctx context.Context, first, after int64) {
	const query = `SELECT %s, SUM(attempts), SUM(wall), SUM(cpu), SUM(memory), SUM(gpu),
			SUM(reserved_cpu), SUM(reserved_memory), SUM(unused_cpu), SUM(unused_memory)
		FROM ledger_days WHERE label = $1 AND day >= $2 AND day < $3 AND $4 IN ('', owner) GROUP BY 1, 2`
	r.add(ctx, fmt.Sprintf(query, r.groupColumns()), r.by.Label, first, after, r.owner)
}

// readPartOfDay counts of each row the part that lies between two times of one day.
func (r *reader) readPartOfDay(ctx context.Context, from, until int64) {
	const query = `SELECT %s, SUM(CASE WHEN ended_at <= $3 THEN attempts ELSE 0 END),
			SUM(part * wall), SUM(part * cpu), SUM(part * memory), SUM(part * gpu),
			SUM(part * reserved_cpu), SUM(part * reserved_memory), SUM(part * unused_cpu), SUM(part * unused_memory)
		FROM (SELECT *, CAST({{least}}(ended_at, $3) - {{greatest}}(started_at, $2) AS {{real}}) / (ended_at - started_at) AS part
			FROM ledger %s WHERE day = $1 AND ended_at > $2 AND started_at < $3 AND $4 IN ('', owner)) parts
		GROUP BY 1, 2`
	if from >= until {
		return
	}
	args := []any{from / int64(day), from, until, r.owner}
	var labels string
	if r.by.Label != "" {
		labels = `{{joinInOrder}} ledger_labels l ON l.job = ledger.job AND name = $5`
		args = append(args, r.by.Label)
	}
	r.add(ctx, fmt.Sprintf(query, r.groupColumns(), labels), args...)
}

// add adds the rows of a query to the sums.
func (r *reader) add(ctx context.Context, query string, args ...any) {
	for row := range r.session.Search(ctx, query, args...) {
		var g group
		var more amounts
		row.Scan(append([]any{&g.key, &g.day}, more.columns()...)...)
		addTo(r.sums, g, +1, more)
		if len(r.sums) > maxSums {
			r.session.Fail(ErrTooMany)
		}
	}
}
