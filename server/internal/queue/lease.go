package queue

import (
	"errors"
	"fmt"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

var (
	// ErrNameTaken is the error for joining under the name of another node.
	ErrNameTaken = errors.New("another node has the name")
	// ErrExpired is the error for renewing a lease that was declared expired. Its node must join again.
	ErrExpired = errors.New("the node's lease has expired")
)

// Lease is what a node asks for, each from now by the database's clock.
type Lease struct {
	// Length never shortens one that it has, since its shims may hold that deadline.
	Length time.Duration
	// Ready is how long it is to be given jobs.
	Ready time.Duration
}

// Leased reports whether a job is repeated elsewhere when its node's lease expires, and so must be dead by then.
func (j Job) Leased() bool { return j.GetRequest().GetOnLost() == jobv1.OnLost_ON_LOST_RERUN }

// Join gives this node a lease, stores its offer, and tells the listener which jobs it has.
func (q *Queue) Join(lease Lease, offer *jobv1.Node) error {
	return q.write(func(t *txn) error {
		var identity string
		var alive, busy bool
		if t.Get(`SELECT identity, ends > {{now}}, running > 0 FROM nodes JOIN leases l ON l.node = name JOIN loads d ON d.node = name WHERE name = $1`, q.Node).
			Scan(&identity, &alive, &busy) && identity != q.Identity && (alive || busy) {
			return fmt.Errorf("%w %s, with another state directory; give this one another --node-name or, once that one is unreachable, run jobc node rm %[2]s", ErrNameTaken, q.Node)
		}
		t.Exec(`INSERT INTO nodes (name, identity, offer, offered) VALUES ($1, $2, $3, {{now}})
			ON CONFLICT (name) DO UPDATE SET identity = $2, offer = $3, offered = excluded.offered`, q.Node, q.Identity, t.Encode(offer))
		t.Exec(`INSERT INTO leases SELECT $1, now, now + $2, now + $3 FROM (SELECT {{now}} AS now) clock
			ON CONFLICT (node) DO UPDATE SET renewed = excluded.renewed, ready = excluded.ready, ends = GREATEST(leases.ends, excluded.ends)`, q.Node, lease.Ready, lease.Length)
		t.burden(q.Node, load{})
		for _, j := range t.assign() {
			t.markUnreachable(j, false)
		}
		return nil
	})
}

// Advertise replaces this node's offer.
func (q *Queue) Advertise(offer *jobv1.Node) error {
	return q.write(func(t *txn) error {
		t.Exec(`UPDATE nodes SET offer = $3, offered = {{now}} WHERE name = $1 AND identity = $2`, q.Node, q.Identity, t.Encode(offer))
		return nil
	})
}

// Renewal is the database's answer to one.
type Renewal struct {
	// These are by its clock.
	Now, ServerStart time.Time
	// Lapsed is whether any node's lease has run out and has yet to be declared expired.
	Lapsed bool
}

// Renew extends this node's lease. It does not wait for the turn to write, so no other node can hold it up.
func (q *Queue) Renew(lease Lease) (r Renewal, _ error) {
	read := q.Store.Read()
	var now int64
	if !read.Get(`UPDATE leases SET renewed = now, ready = now + $3, ends = GREATEST(ends, now + $4) FROM (SELECT {{now}} AS now) clock
		WHERE node = $1 AND ends > 0 AND EXISTS (SELECT 1 FROM nodes WHERE name = $1 AND identity = $2)
		RETURNING now, pg_postmaster_start_time(), EXISTS (SELECT 1 FROM leases l WHERE l.ends > 0 AND l.ends < now)`, q.Node, q.Identity, lease.Ready, lease.Length).
		Scan(&now, &r.ServerStart, &r.Lapsed) {
		read.Fail(ErrExpired)
	}
	r.Now = time.Unix(0, now)
	return r, read.Err()
}

// ExpireLeases declares those expired that had run out by the end of a spell in which the database
// could be reached, if that spell was as long as they are. It returns their nodes.
func (q *Queue) ExpireLeases(from, until time.Time) (nodes []string, _ error) {
	const lapsed = `SELECT node FROM leases WHERE ends > 0 AND ends < $2 AND ends - renewed < $2 - $1`
	if read := q.Store.Read(); !read.Get(lapsed, from.UnixNano(), until.UnixNano()).Scan(new(string)) {
		return nil, read.Err()
	}
	err := q.write(func(t *txn) error {
		nodes = store.Column[string](&t.Session, lapsed+` {{onPostgres "FOR UPDATE SKIP LOCKED"}}`, from.UnixNano(), until.UnixNano())
		for _, node := range nodes {
			t.expireLease(node)
		}
		return nil
	})
	return nodes, err
}

func (t *txn) expireLease(node string) {
	t.Exec(`UPDATE leases SET ready = 0, ends = 0 WHERE node = $1`, node)
	if t.Get(`SELECT 1 FROM nodes WHERE name = $1 AND identity = ''`, node).Scan(new(int)) { // it leaves nothing behind
		t.forgetNode(node)
	}
	for _, j := range t.hostedBy(node) {
		if j.Leased() {
			t.lose(j, fmt.Sprintf("the lease of its node %s expired, so how it ended is not known", node))
		} else {
			t.markUnreachable(j, true)
		}
	}
}
