package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/pgtest"
	"github.com/jobd/jobd/server/internal/store/storetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestMain(m *testing.M) { pgtest.Main(m) }

// diary is a workload that only notes what it is told.
type diary struct {
	store   *store.Store
	entries chan string
}

func newDiary(db *store.Store) *diary { return &diary{store: db, entries: make(chan string, 100)} }

func (d *diary) note(tx *store.Tx, entry string) { tx.After(func() { d.entries <- entry }) }

func (d *diary) Write(change func(*store.Tx) error) error { return d.store.Write(change) }

func (d *diary) Restarted(tx *store.Tx) { d.note(tx, "assigned") }

func (d *diary) Joined(tx *store.Tx) { d.note(tx, "assigned") }

func (d *diary) Expired(tx *store.Tx, node string) { d.note(tx, "expired "+node) }

func (d *diary) Removed(tx *store.Tx, node string) { d.note(tx, "removed "+node) }

func (*diary) Follow(context.Context) {}

func (*diary) Notified([]string) {}

func (*diary) Disconnected() {}

func testOffer() *jobv1.Node { return &jobv1.Node{Cpus: 2, Labels: map[string]string{"k": "v"}} }

func newMember(t *testing.T, db *store.Store, name, identity string, lease time.Duration) *Member {
	return NewMember(Config{
		Store:    db,
		Listen:   func(context.Context, func([]string)) {},
		Name:     name,
		Identity: identity,
		Lease:    lease,
		Offer:    testOffer,
		Logger:   slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
}

// TestMembership is the suite that each implementation must pass.
func TestMembership(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, url string) {
		db := storetest.Open(t, url)
		var m Membership = NewStandalone(testOffer)
		if url != "" {
			m = newMember(t, db, "a", "one", time.Hour)
		}
		workload := newDiary(db)
		ownHost := func() Host {
			hosts, _ := m.Hosts(db.Read(), OwnHost)
			all, isAll := m.Hosts(db.Read(), AllHosts)
			if len(hosts) != 1 || len(all) != 1 || !isAll || hosts[0].Name != m.Name() {
				t.Fatalf("the hosts are %v and %v", hosts, all)
			}
			return hosts[0]
		}

		must(0, m.Join(workload))
		if entry := <-workload.entries; entry != "assigned" || !m.Lease().Valid() || !m.Standing().Serving() || !m.HoldsName(db.Read()) {
			t.Errorf("after the join it said %q, and has %+v and %+v", entry, m.Lease(), m.Standing())
		}
		must(0, db.Write(func(tx *store.Tx) error {
			tx.Exec(`UPDATE loads SET running = 3, millicpus = 500 WHERE node = $1`, m.Name())
			return nil
		}))
		if h := ownHost(); !h.Open || h.Offer.GetCpus() != 2 || !h.Offer.Features["k=v"] || h.Running != 3 || h.Reserved.MilliCPUs != 500 {
			t.Errorf("its host is %+v", h)
		}

		m.Leave()
		if ownHost().Open || m.Standing().Serving() || !m.Lease().Valid() {
			t.Errorf("after leaving it has %+v, %+v and %+v", ownHost(), m.Standing(), m.Lease())
		}
		ended, end := context.WithCancel(t.Context())
		end()
		must(0, m.Run(ended))
	})
}

func lapse(db *store.Store, node string) {
	must(0, db.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE leases SET renewed = 1, ready = 2, ends = 2 WHERE node = $1`, node)
		return nil
	}))
}

func expireAll(db *store.Store, workload Workload) {
	must(ExpireLeases(db, workload, time.Now().Add(-time.Second), time.Now()))
}

func TestANameIsFreeOnlyOnceItsLeaseHasExpired(t *testing.T) {
	db := storetest.Open(t, pgtest.Database(t))
	workload := newDiary(db)
	old, successor := newMember(t, db, "a", "one", 3*time.Second), newMember(t, db, "a", "two", time.Hour)
	must(0, old.Join(workload))
	if err := successor.Join(workload); !errors.Is(err, ErrNameTaken) {
		t.Fatalf("got %v", err)
	}
	lapse(db, "a")
	expireAll(db, workload)
	must(0, successor.Join(workload))
	if err := old.Run(t.Context()); !errors.Is(err, ErrNameTaken) || old.HoldsName(db.Read()) {
		t.Errorf("the old one ended with %v", err)
	}
}

func TestANodeIsRemovedOnlyOnceItsLeaseHasExpired(t *testing.T) {
	db := storetest.Open(t, pgtest.Database(t))
	workload := newDiary(db)
	nodes := NewNodes(db, workload)
	worker, apiOnly := newMember(t, db, "a", "one", time.Hour), newMember(t, db, "b", "", time.Hour)
	must(0, errors.Join(worker.Join(workload), apiOnly.Join(workload)))
	if err := nodes.Remove("a"); !errors.Is(err, ErrNodeState) {
		t.Errorf("got %v", err)
	}
	lapse(db, "a")
	lapse(db, "b")
	expireAll(db, workload)
	if _, err := worker.renew(); !errors.Is(err, errExpired) || must(nodes.Find("a")).GetState() != jobv1.Node_STATE_UNREACHABLE {
		t.Errorf("a renewal gave %v", err)
	}
	must(0, nodes.Remove("a"))

	close(workload.entries)
	var told []string
	for entry := range workload.entries {
		told = append(told, entry)
	}
	slices.Sort(told)
	if got := strings.Join(told, ", "); got != "assigned, assigned, expired a, removed a, removed b" || len(must(nodes.List())) > 0 {
		t.Errorf("the workload was told: %s", got)
	}
}

func TestAShorterLeaseLeavesTheDeadlineThatShimsHold(t *testing.T) {
	db := storetest.Open(t, pgtest.Database(t))
	workload := newDiary(db)
	must(0, newMember(t, db, "a", "one", time.Hour).Join(workload))
	must(0, newMember(t, db, "a", "one", time.Second).Join(workload))
	if expired := must(ExpireLeases(db, workload, time.Now().Add(-2*time.Hour), time.Now().Add(time.Minute))); len(expired) > 0 {
		t.Errorf("%v expired", expired)
	}
}

func TestAStandaloneServerHasNoNodesAndNoPeers(t *testing.T) {
	db := storetest.Open(t, "")
	nodes := NewNodes(db, newDiary(db))
	peers := NewPeers("", nodes, "", nil)
	_, accepted := peers.Accept(http.Header{})
	if len(must(nodes.List())) > 0 || !errors.Is(nodes.SetDrained("a", true), ErrNoNode) || accepted == nil || peers.IsOther("") {
		t.Errorf("a node's call gave %v", accepted)
	}
}
