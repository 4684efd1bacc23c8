package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// maxSums bounds an answer.
const maxSums = 100_000

// ErrTooMany is the error for a query with more sums than that.
var ErrTooMany = errors.New("there are more sums than the limit of 100,000; ask for a shorter time")

// Grouping says what the sums are for. The zero value is each user.
type Grouping struct {
	ByPool bool
	// Label, if it is set, is the name of a label. There is then a sum for each of its values.
	Label string
}

// Query asks for sums.
type Query struct {
	By Grouping
	// Owner, unless it is empty, leaves out the other users' attempts.
	Owner string
	// Since and Until may each be zero.
	Since, Until time.Time
	Daily        bool
	// Shares has the users' shares. One who is missing has 1.
	Shares map[string]float64
}

func (q Query) shareOf(user string) float64 { return cmp.Or(q.Shares[user], 1) }

// Ledger reads the ledger.
type Ledger struct{ store *store.Store }

// New returns the ledger in a store.
func New(db *store.Store) *Ledger { return &Ledger{store: db} }

// group is what one sum is for. day is 0 unless the query is daily.
type group struct {
	key string
	day int64
}

// Sum returns the sums by day, and then by CPU time, the most first.
func (l *Ledger) Sum(ctx context.Context, q Query) ([]*jobv1.UsageSum, error) {
	session := l.store.Read()
	users := newReader(session, q, Grouping{}, "").read(ctx)
	own := map[group]*amounts{}
	for g, sum := range users {
		if q.Owner == "" || g.key == q.Owner {
			own[g] = sum
		}
	}
	groups := own
	if q.By != (Grouping{}) {
		groups = newReader(session, q, q.By, q.Owner).read(ctx)
	}
	if err := session.Err(); err != nil {
		return nil, err
	}
	if q.By.Label != "" {
		addUnlabelled(groups, own)
	}

	all := totalsOf(users, q.shareOf)
	var sums []*jobv1.UsageSum
	for g, amounts := range groups {
		sum := amounts.proto(g, q.Daily)
		if total := all[g.day]; total.cpu > 0 {
			sum.CpuPart = min(1, amounts.cpu/total.cpu)
		}
		if q.By == (Grouping{}) {
			sum.SharePart = new(q.shareOf(g.key) / all[g.day].shares)
		}
		sums = append(sums, sum)
	}
	slices.SortFunc(sums, func(a, b *jobv1.UsageSum) int {
		return cmp.Or(
			cmp.Compare(a.GetDay().GetSeconds(), b.GetDay().GetSeconds()),
			cmp.Compare(b.GetCpuSeconds(), a.GetCpuSeconds()),
			strings.Compare(a.GetKey(), b.GetKey()),
		)
	})
	return sums, nil
}

// totals is what all users have together.
type totals struct{ cpu, shares float64 }

// totalsOf adds up each user's sums, by day.
func totalsOf(users map[group]*amounts, shareOf func(string) float64) map[int64]totals {
	byDay := map[int64]totals{}
	for g, sum := range users {
		before := byDay[g.day]
		byDay[g.day] = totals{cpu: before.cpu + sum.cpu, shares: before.shares + shareOf(g.key)}
	}
	return byDay
}

// addUnlabelled gives the empty key all that some users have beyond the sums of a label's other values.
func addUnlabelled(byValue, users map[group]*amounts) {
	const noise = 0.001 // seconds: more than rounding leaves of a difference that should be 0
	rest := map[int64]*amounts{}
	for g, sum := range users {
		addTo(rest, g.day, +1, *sum)
	}
	for g, sum := range byValue {
		if g.key != "" {
			addTo(rest, g.day, -1, *sum)
		}
	}
	for day, sum := range rest {
		if sum.attempts > 0 || sum.wall > noise {
			for _, field := range sum.times() {
				*field = max(0, *field)
			}
			byValue[group{day: day}] = sum
		}
	}
}

func (a *amounts) proto(g group, daily bool) *jobv1.UsageSum {
	sum := &jobv1.UsageSum{
		Key:                       g.key,
		Attempts:                  a.attempts,
		WallSeconds:               a.wall,
		CpuSeconds:                a.cpu,
		MemoryByteSeconds:         a.memory,
		GpuSeconds:                a.gpu,
		ReservedCpuSeconds:        a.reservedCPU,
		ReservedMemoryByteSeconds: a.reservedMemory,
		UnusedCpuSeconds:          a.unusedCPU,
		UnusedMemoryByteSeconds:   a.unusedMemory,
	}
	if daily {
		sum.Day = timestamppb.New(startOf(g.day))
	}
	return sum
}
