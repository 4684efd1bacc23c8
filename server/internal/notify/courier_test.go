package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/pgtest"
	"github.com/jobd/jobd/server/internal/store/storetest"
)

type destinations = map[string]config.Destination

var (
	soon  = backoff{first: time.Millisecond, longest: time.Millisecond}
	never = backoff{first: time.Hour, longest: time.Hour}
)

// node is a courier whose settings a test can change.
type node struct {
	*Courier
	settings atomic.Pointer[config.Config]
	// log may be read once the courier has stopped.
	log  strings.Builder
	stop func()
}

func newNode(db *store.Store, name string, notify destinations) *node {
	n := &node{}
	n.settings.Store(&config.Config{Settings: config.Settings{NodeName: name}, Notify: notify})
	n.Courier = New(Config{Store: db, Settings: n.settings.Load, Address: "127.0.0.1:8080", Logger: slog.New(slog.NewTextHandler(&n.log, nil))})
	return n
}

func (n *node) start(t *testing.T, message, lane backoff) *node {
	n.pace = pace{poll: 2 * time.Millisecond, message: message, lane: lane}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(n.stop)
	return n
}

func (n *node) tries(destination string, result metrics.DeliveryResult) int64 {
	return n.Deliveries()[metrics.Delivery{Destination: destination, Result: result}]
}

func announce(db *store.Store, name string, targets ...string) {
	must(0, db.Write(func(tx *store.Tx) error {
		outbox.Add(tx, &jobv1.RunJobRequest{Notify: targets}, &jobv1.Notification{Type: "job.failed", JobId: "ID", Name: name})
		return nil
	}))
}

func TestTwoNodesSendEachMessageOnce(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, url string) {
		db := storetest.Open(t, url)
		hook := newHook(t, answering(http.StatusNoContent))
		a := newNode(db, "a", destinations{"hook": hook.webhook()}).start(t, never, never)
		newNode(db, "b", destinations{"hook": hook.webhook()}).start(t, never, never)
		const count = 20
		for i := range count {
			announce(db, fmt.Sprint(i), "hook")
		}
		names := map[string]bool{}
		for range count {
			message := (<-hook.posts).verified(t)
			names[message.GetName()] = message.GetUrl() == "https://127.0.0.1:8080/#/jobs/ID"
		}
		eventually(t, func() bool { return must(a.outbox.IsEmpty()) })
		if len(names) != count || !names["0"] || len(hook.posts) > 0 {
			t.Errorf("got %v, and %d more", names, len(hook.posts))
		}
	})
}

func TestAMessageThatAlwaysFailsHoldsUpNoOther(t *testing.T) {
	db := storetest.Open(t, "")
	hook := newHook(t, func(w http.ResponseWriter, p received) {
		switch {
		case strings.Contains(p.body, "refused"):
			w.WriteHeader(http.StatusBadRequest)
		case strings.Contains(p.body, "crashes it"):
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	n := newNode(db, "a", destinations{"hook": hook.webhook()})
	announce(db, "crashes it", "hook")
	must(0, n.outbox.Postpone(must(n.outbox.Lease(outbox.Lane{Destination: "hook"}, 0)).ID, "it failed before", 0))
	n.start(t, never, never)
	eventually(t, func() bool { return n.tries("hook", metrics.Failed) == 1 })

	must(0, db.Write(func(tx *store.Tx) error {
		outbox.Add(tx, &jobv1.RunJobRequest{Notify: []string{"hook"}}, &jobv1.Notification{})
		tx.Exec(`UPDATE outbox SET message = $1 WHERE retrying = 0`, []byte("\xffdamaged"))
		return nil
	}))
	announce(db, "refused", "hook")
	announce(db, "good", "hook")
	eventually(t, func() bool { return n.tries("hook", metrics.Failed) == 3 && n.tries("hook", metrics.Delivered) == 1 })
}

func TestADeadDestinationIsLeftAloneAndHoldsUpNothing(t *testing.T) {
	db := storetest.Open(t, "")
	dead := newHook(t, answering(http.StatusServiceUnavailable))
	hanging := newHook(t, hang)
	good := newHook(t, answering(http.StatusOK))
	n := newNode(db, "a", destinations{"dead": dead.webhook(), "hanging": hanging.webhook(), "good": good.webhook()}).start(t, never, never)
	for i := range 5 {
		announce(db, fmt.Sprint(i), "dead", "hanging", "good")
	}
	cutShort := (<-hanging.posts).verified(t)
	eventually(t, func() bool { return n.tries("good", metrics.Delivered) == 5 && n.tries("dead", metrics.Failed) > 0 })
	n.stop()
	if len(dead.posts) != 1 || n.tries("hanging", metrics.Failed) != 0 {
		t.Errorf("the dead one was tried %d times; %v", len(dead.posts), n.Deliveries())
	}

	mended := newHook(t, answering(http.StatusOK))
	newNode(db, "b", destinations{"hanging": mended.webhook()}).start(t, never, never)
	var ids []string
	for range 5 {
		ids = append(ids, (<-mended.posts).verified(t).GetId())
	}
	if !slices.Contains(ids, cutShort.GetId()) {
		t.Errorf("%s is not among %v", cutShort.GetId(), ids)
	}
}

func TestAMessageIsTriedUntilItIsTaken(t *testing.T) {
	db := storetest.Open(t, "")
	var tries atomic.Int32
	hook := newHook(t, func(w http.ResponseWriter, _ received) {
		if tries.Add(1) < 3 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	n := newNode(db, "a", destinations{"hook": hook.webhook()})
	announce(db, "build", "hook")
	leased := must(n.outbox.Lease(outbox.Lane{Destination: "hook"}, time.Hour)) // and then the node crashed
	n.start(t, soon, soon)
	for range 3 {
		if id := (<-hook.posts).verified(t).GetId(); id != leased.ID {
			t.Errorf("the id is %s, and was %s", id, leased.ID)
		}
	}
	eventually(t, func() bool { return must(n.outbox.IsEmpty()) })
	n.stop()
	if strings.Count(n.log.String(), "502 Bad Gateway") != 1 {
		t.Errorf("the log is:\n%s", &n.log)
	}
}

func TestAMendedDestinationIsTriedAtOnce(t *testing.T) {
	db := storetest.Open(t, "")
	n := newNode(db, "a", nil).start(t, never, soon)
	announce(db, "build", "hook")
	useHook := func(code int) {
		n.settings.Store(&config.Config{Notify: destinations{"hook": newHook(t, answering(code)).webhook()}})
		n.Reconfigure()
	}
	useHook(http.StatusNotFound)
	eventually(t, func() bool { return must(n.Destinations())[0].GetProblem() == "it answered 404 Not Found" })
	useHook(http.StatusOK)
	eventually(t, func() bool { return must(n.outbox.IsEmpty()) })
}

func TestOldMessagesAreGivenUp(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, url string) {
		db := storetest.Open(t, url)
		age := func(by time.Duration) {
			must(0, db.Write(func(tx *store.Tx) error {
				tx.Exec(`UPDATE outbox SET created_at = created_at - $1`, by.Nanoseconds())
				return nil
			}))
		}
		announce(db, "old", "gone")
		age(2 * time.Hour)
		announce(db, "nearly as old", "gone")
		age(7*24*time.Hour - time.Hour)
		n := newNode(db, "a", nil).start(t, never, never)
		n.stop()
		left := must(n.Destinations())
		isLogged := strings.Contains(n.log.String(), `gave up on notifications after 7 days" destination=gone count=1`)
		if len(left) != 1 || left[0].GetPending() != 1 || left[0].GetProblem() != leftConfig || !isLogged || n.tries("gone", metrics.Expired) != 1 {
			t.Errorf("%v is left, and the log is:\n%s", left, &n.log)
		}
	})
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{0: 2 * time.Second, 3: 16 * time.Second, 11: time.Hour, 200: time.Hour} {
		if got := standardPace.message.after(failures); got != want {
			t.Errorf("after %d: %v", failures, got)
		}
	}
}

func userWithRole(name string, role jobv1.Role) policy.User {
	return policy.User{User: &jobv1.User{Name: name, Policy: &jobv1.Policy{Role: role}}}
}

func TestWhoMayNotifyWhat(t *testing.T) {
	n := newNode(storetest.Open(t, ""), "a", destinations{
		"chat": {Command: []string{"true"}},
		"ops":  {Command: []string{"true"}, Users: []string{"bob"}},
		"mail": {SMTP: "localhost:25", To: "{user}@example.com", Domains: []string{"example.com"}},
	})
	ann := userWithRole("ann", jobv1.Role_ROLE_OPERATOR)
	for _, c := range []struct {
		user    policy.User
		targets string
		on      jobv1.NotifyOn
		want    error
	}{
		{ann, "", 0, nil},
		{ann, "Chat mail mail:bob@example.com", jobv1.NotifyOn_NOTIFY_ON_FAILURE, nil},
		{userWithRole("bob", jobv1.Role_ROLE_OPERATOR), "ops", 0, nil},
		{userWithRole("root", jobv1.Role_ROLE_ADMIN), "ops", 0, nil},
		{ann, "chat ops", 0, policy.ErrDenied},
		{ann, "", jobv1.NotifyOn_NOTIFY_ON_FAILURE, policy.ErrInvalid},
		{ann, "chat", 99, policy.ErrInvalid},
		{ann, "nowhere", 0, policy.ErrInvalid},
		{ann, "chat:ann@example.com", 0, policy.ErrInvalid},
		{ann, "mail:ann@example.org", 0, policy.ErrInvalid},
		{ann, strings.Repeat("chat ", 9), 0, policy.ErrInvalid},
		{userWithRole("Ann Other", jobv1.Role_ROLE_OPERATOR), "mail", 0, policy.ErrInvalid},
	} {
		err := CheckWish(n.settings.Load(), c.user, &jobv1.RunJobRequest{Notify: strings.Fields(c.targets), NotifyOn: c.on})
		if !errors.Is(err, c.want) {
			t.Errorf("%s, %q: got %v, want %v", c.user.GetName(), c.targets, err, c.want)
		}
	}
	if shown := must(n.DestinationsFor(ann)); len(shown) != 2 || shown[0].GetName() != "chat" || shown[1].GetName() != "mail" {
		t.Errorf("ann is shown %v", shown)
	}
}
