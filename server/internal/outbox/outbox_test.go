package outbox

import (
	"errors"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/pgtest"
	"github.com/jobd/jobd/server/internal/store/storetest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func add(db *store.Store, on jobv1.NotifyOn, message *jobv1.Notification, targets ...string) {
	must(0, db.Write(func(tx *store.Tx) error {
		Add(tx, &jobv1.RunJobRequest{Notify: targets, NotifyOn: on}, message)
		return nil
	}))
}

func TestOneMessageForEachTargetThatWantsTheEnding(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, url string) {
		db := storetest.Open(t, url)
		failed := &jobv1.Notification{Name: "not UTF-8: \xff"}
		succeeded := &jobv1.Notification{Succeeded: true}
		add(db, 0, failed, "chat", "Chat", "mail", "mail:a@b", "MAIL:A@B", "mail:c@d")
		add(db, jobv1.NotifyOn_NOTIFY_ON_END, succeeded, "end")
		add(db, jobv1.NotifyOn_NOTIFY_ON_FAILURE, failed, "failure")
		add(db, jobv1.NotifyOn_NOTIFY_ON_FAILURE, succeeded, "never")
		add(db, jobv1.NotifyOn_NOTIFY_ON_SUCCESS, succeeded, "success")
		add(db, jobv1.NotifyOn_NOTIFY_ON_SUCCESS, failed, "never")
		_ = db.Write(func(tx *store.Tx) error {
			Add(tx, &jobv1.RunJobRequest{Notify: []string{"never"}}, failed)
			return errors.New("the result is not stored")
		})

		backlogs := must(New(db, "a").Backlogs())
		for name, want := range map[string]int64{"chat": 1, "mail": 3, "end": 1, "failure": 1, "success": 1, "never": 0} {
			if backlogs[name].Count != want {
				t.Errorf("%s has %d, want %d", name, backlogs[name].Count, want)
			}
		}
	})
}

func TestALeaseKeepsAMessageToOneNode(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, url string) {
		db := storetest.Open(t, url)
		a := New(db, "a")
		b := New(db, "b")
		fresh := Lane{Destination: "chat"}
		retries := Lane{Destination: "chat", Retrying: true}
		wantNoneDue := func(when string) {
			t.Helper()
			for _, lane := range []Lane{fresh, retries} {
				if must(b.HasDue(lane)) || must(b.Lease(lane, time.Hour)) != nil {
					t.Fatalf("%s, a message is due in %+v", when, lane)
				}
			}
		}
		add(db, 0, &jobv1.Notification{Name: "build"}, "chat")

		first := must(a.Lease(fresh, time.Hour))
		must(0, errors.Join(b.Release(), b.RetryNow("chat")))
		wantNoneDue("while a holds it")
		must(0, a.Release())
		must(a.Lease(fresh, 0)) // and a is cut off until its lease is over
		taken := must(b.Lease(fresh, time.Hour))
		if taken.ID != first.ID || taken.Message.GetId() != first.ID || taken.Message.GetName() != "build" {
			t.Fatalf("a had %+v, and b has %+v", first, taken)
		}
		must(0, a.Postpone(first.ID, "late", 0))
		wantNoneDue("after a's late report")

		must(0, b.Postpone(first.ID, "down", time.Hour))
		wantNoneDue("while it waits")
		must(0, a.RetryNow("chat"))
		if !must(a.HasDue(retries)) || must(a.Lease(retries, time.Hour)).Tries != 1 || must(a.Backlogs())["chat"].Problem != "down" {
			t.Errorf("got %+v", must(a.Backlogs()))
		}
		must(0, b.RetryNow("chat"))
		wantNoneDue("while a tries it again")
		must(0, a.Remove(first.ID))
		if !must(a.IsEmpty()) {
			t.Error("it is still there")
		}
	})
}
