package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/protobuf/encoding/protojson"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// webhook is a receiver on the loopback that verifies each signature.
type webhook struct {
	t   testing.TB
	url string
	// down has it answer 503, and keep nothing.
	down atomic.Bool

	mu       sync.Mutex // guards messages
	messages []*jobv1.Notification
}

const webhookSecret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz"

func newWebhook(t testing.TB) *webhook {
	h := &webhook{t: t}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	h.url = server.URL + "/private-path"
	return h
}

// table returns the part of a config that makes it a destination.
func (h *webhook) table(name string) string {
	return fmt.Sprintf("[notify.%s]\nurl = %q\nsecret = %q\n", name, h.url, webhookSecret)
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body) // which fails if jobd is killed meanwhile
	if err != nil || h.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	message := new(jobv1.Notification)
	if err := errors.Join(must(webhooks.NewWebhook(webhookSecret)).Verify(body, r.Header), protojson.Unmarshal(body, message)); err != nil {
		h.t.Errorf("%v: %s", err, body)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.messages = append(h.messages, message)
}

// received returns the messages so far, repeats included.
func (h *webhook) received() []*jobv1.Notification {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.messages)
}

// await returns the first message about a job.
func (h *webhook) await(id string) (message *jobv1.Notification) {
	h.t.Helper()
	eventually(h.t, func() string {
		for _, message = range h.received() {
			if message.GetJobId() == id {
				return ""
			}
		}
		return fmt.Sprintf("no message about %s in %v", id, h.received())
	})
	return message
}

// awaitEmptyOutbox waits until no destination has a message pending.
func (u user) awaitEmptyOutbox() {
	u.t.Helper()
	u.awaitOutput(`\ANAME.*\n(\S+ +\S+ +\S+ +0 .*\n)+\z`, "notify")
}

func TestNotifications(t *testing.T) {
	hostOnly(t)
	t.Run("on one server", func(t *testing.T) {
		t.Parallel()
		testNotificationsOnOneServer(t)
	})
	t.Run("in a cluster", func(t *testing.T) {
		t.Parallel()
		testNotificationsInACluster(t)
	})
}

func testNotificationsOnOneServer(t *testing.T) {
	hook := newWebhook(t)
	dead := newWebhook(t)
	dead.down.Store(true)
	s := (&server{config: "users.ann.role = 'operator'\n" + hook.table("hook") + dead.table("mail")}).start(t)
	ann := s.issue("ann")
	ann.jobc("start", "--notify", "nowhere", "--", "true").refused("jobc notify lists them")
	ann.jobc("start", "--notify-on", "failure", "--", "true").refused("needs a destination")
	ann.jobc("notify", "test", "hook").refused("")

	quiet := ann.submit("--notify", "hook", "--notify-on", "failure", "--", "true")
	array := ann.submit("--notify", "hook", "--array", "1-3", "--", "true")
	failed := ann.submit("--notify", "hook", "--notify", "mail", "--notify-on", "failure", "--name", "build", "--", "sh", "-c", "exit 3")
	ann.jobc("wait", quiet).want(0, anything, anything)
	ann.jobc("describe", failed).want(0, holding(`Notify: +hook, mail \(if it fails\)`), "")
	got := hook.await(failed)
	summary := strings.Join([]string{got.GetType(), got.GetOwner(), got.GetName(), got.GetCause(), got.GetUrl()}, "|")
	if !matches(`job.failed\|ann\|build\|.*3.*\|https://`+s.address+"/#/jobs/"+failed, summary) {
		t.Errorf("got %v", got)
	}
	if got := hook.await(array); got.GetType() != "job.succeeded" || got.GetStatus().GetArray().GetSucceeded() != 3 {
		t.Errorf("of the array, got %v", got)
	}

	s.awaitOutput(`hook +webhook +- +0 .*\nmail +webhook +- +1 .* it answered 503`, "notify")
	ann.jobc("notify").want(0, holding(`mail +webhook +- +1 [^a-z]* -\n`), "")
	s.jobc("notify", "test", "mail").refused("it answered 503")
	s.curl("/metrics").want(0, holding(`deliveries_total{destination="mail",result="failed"} [1-9]`, `pending{destination="mail"} 1`), "")
	if log := s.stderr.String(); strings.Contains(log, "private-path") || !strings.Contains(log, "chmod 600") {
		t.Errorf("the log is:\n%s", log)
	}
	s.stop()
	dead.down.Store(false)
	s.restart()
	dead.await(failed)
	s.awaitEmptyOutbox()
	if len(hook.received()) != 2 || len(dead.received()) != 1 {
		t.Errorf("got %v and %v", hook.received(), dead.received())
	}
}

func testNotificationsInACluster(t *testing.T) {
	hook := newWebhook(t)
	hook.down.Store(true)
	c := newCluster(t, "public_url = 'https://jobs.example.com/'\n"+hook.table("hook"))
	worker := c.add("worker")
	front := c.add("front", "--no-worker")
	var ids []string
	for range 3 {
		ids = append(ids, front.submit("--notify", "hook", "--", "true"))
	}
	front.awaitOutput(`hook +webhook +- +3 .* it answered 503`, "notify")
	worker.stop()
	hook.down.Store(false)
	front.jobc("notify", "test", "hook").want(0, "delivered to hook\n", "")
	for _, id := range ids {
		if url := hook.await(id).GetUrl(); url != "https://jobs.example.com/#/jobs/"+id {
			t.Errorf("the link is %s", url)
		}
	}
	front.awaitEmptyOutbox()
	if len(hook.received()) != 4 {
		t.Errorf("for three jobs and a test, got %v", hook.received())
	}
}
