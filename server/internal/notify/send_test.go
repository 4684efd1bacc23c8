package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/http"
	"net/mail"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
)

// awkward is a message whose text means something in each of the formats.
var awkward = &jobv1.Notification{
	Id:        "msg_1",
	Type:      "job.failed",
	JobNumber: 12,
	Owner:     "unix:ann",
	Name:      "<!channel> é\r\nBcc: x@y =?utf-8?q?=0A?=",
	Cause:     "\x1b[2J<https://x|y> & *b*\n.\nMore: z",
	Url:       "https://jobs/#/jobs/ID",
}

const (
	awkwardHeader = `Job 12 failed: <!channel> é\r\nBcc: x@y =\?utf-8?q?=0A?=`
	awkwardBody   = `Outcome: \x1b[2J<https://x|y> & *b*\n.\nMore: z` + "\nOwner: unix:ann\nMore: https://jobs/#/jobs/ID\n"
)

func decodeHeader(value string) string { return must(new(mime.WordDecoder).DecodeHeader(value)) }

func TestAWebhookIsSignedAndHasTheTextAsItIs(t *testing.T) {
	hook := newHook(t, answering(http.StatusOK))
	must(0, send(t.Context(), hook.webhook(), "", awkward))
	post := <-hook.posts
	if !proto.Equal(post.verified(t), awkward) || !strings.Contains(post.body, `"succeeded":`) {
		t.Errorf("got %s", post.body)
	}
}

func TestSlackGetsUsersTextOnlyAsPlainText(t *testing.T) {
	hook := newHook(t, answering(http.StatusOK))
	must(0, send(t.Context(), config.Destination{URL: hook.url, Format: "slack", Timeout: patient}, "", awkward))
	var got struct {
		Text   string
		Blocks []struct{ Text struct{ Type, Text string } }
	}
	must(0, json.Unmarshal([]byte((<-hook.posts).body), &got))
	const want = `{Job 12 failed [{{plain_text Job 12 failed: &lt;!channel&gt; é\r\nBcc: x@y =?utf-8?q?=0A?=}} ` +
		`{{plain_text Outcome: \x1b[2J&lt;https://x|y&gt; &amp; *b*\n.\nMore: z}} {{plain_text Owner: unix:ann}} ` +
		`{{mrkdwn <https://jobs/#/jobs/ID|Open in the dashboard>}}]}`
	if fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}

func TestNtfyGetsOneTitle(t *testing.T) {
	hook := newHook(t, answering(http.StatusOK))
	must(0, send(t.Context(), config.Destination{URL: hook.url, Format: "ntfy", Token: "tk_1", Timeout: patient}, "", awkward))
	post := <-hook.posts
	headers := []string{decodeHeader(post.Header.Get("X-Title")), post.Header.Get("X-Click"), post.Header.Get("Authorization")}
	if strings.Join(headers, "|") != awkwardHeader+"|https://jobs/#/jobs/ID|Bearer tk_1" || post.body != awkwardBody {
		t.Errorf("got %q\n%s", headers, post.body)
	}
}

func TestLongTextFitsEachFormat(t *testing.T) {
	for _, character := range []string{"&", "😀", "\U000e0001"} {
		long := strings.Repeat(character, 10000)
		message := &jobv1.Notification{Type: "flow.failed", Name: long, Cause: long, Step: long, Schedule: long, Owner: long}
		if bytes := len(plainBody(message)); bytes > 4000 {
			t.Errorf("%q: ntfy would get %d bytes", character, bytes)
		}
		for _, line := range append(details(message), title(message)) {
			if length := len([]rune(slackEscape(line))); length > 3000 {
				t.Errorf("%q: Slack would get %d characters", character, length)
			}
		}
	}
}

func TestEachTypeHasItsPageAndItsCommand(t *testing.T) {
	for kind, want := range map[string]string{
		"job.failed":      "Job 12 failed, B/#/jobs/ID, jobc describe 12",
		"flow.failed":     "Flow run 7 failed, B/#/flows/7, jobc flow status 7",
		"schedule.failed": "A scheduled run could not start, B/#/schedules/nightly?owner=unix%3Aann, jobc schedule list",
	} {
		message := &jobv1.Notification{Type: kind, JobId: "ID", JobNumber: 12, FlowRun: 7, Schedule: "nightly", Owner: "unix:ann"}
		message.Url = link("", message)
		_, more, _ := strings.Cut(strings.TrimSpace(plainBody(message)), "More: ")
		if got := title(message) + ", " + link("B", message) + ", " + more; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMailArrivesWithEachKindOfTLS(t *testing.T) {
	for _, kind := range []string{config.StartTLS, config.ImplicitTLS, config.NoTLS} {
		destination, letters := newRelay(t, kind)
		must(0, send(t.Context(), destination, "", awkward))
		got := <-letters
		if !got.loggedIn || got.encrypted != (kind != config.NoTLS) || fmt.Sprint(got.to) != "[ann@example.com]" {
			t.Errorf("%s: got %+v", kind, got)
		}
		parsed := must(mail.ReadMessage(strings.NewReader(got.text)))
		headers := []string{decodeHeader(parsed.Header.Get("Subject")), parsed.Header.Get("Message-Id"), parsed.Header.Get("Bcc")}
		body := strings.ReplaceAll(string(must(io.ReadAll(quotedprintable.NewReader(parsed.Body)))), "\r\n", "\n")
		if strings.Join(headers, "|") != awkwardHeader+"|<msg_1@example.com>|" || !strings.HasSuffix(body, "\n\n"+awkwardBody) {
			t.Errorf("%s: got %q\n%s", kind, headers, body)
		}
	}
}

func shell(script string, args ...string) config.Destination {
	return config.Destination{Command: append([]string{"sh", "-c", script, "sh"}, args...), Timeout: patient}
}

func TestACommandGetsOneLineAndNoneOfTheSettings(t *testing.T) {
	t.Setenv("JOBD_DATABASE", password)
	path := t.TempDir() + "/got"
	must(0, send(t.Context(), shell(`read -r line && printf %s "$line$JOBD_DATABASE" >"$1"`, path), "", awkward))
	got := new(jobv1.Notification)
	if err := protojson.Unmarshal(must(os.ReadFile(path)), got); err != nil || !proto.Equal(got, awkward) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestACommandIsKilledWithItsChildren(t *testing.T) {
	path := t.TempDir() + "/pid"
	ctx, cancel := context.WithCancel(t.Context())
	failure := make(chan error)
	go func() {
		failure <- send(ctx, shell(`sleep 600 & echo $! >"$1.new"; mv "$1.new" "$1"; wait`, path), "", awkward)
	}()
	var child []byte
	eventually(t, func() bool {
		child, _ = os.ReadFile(path)
		return len(child) > 0
	})
	cancel()
	if <-failure == nil {
		t.Error("it counts as delivered")
	}
	eventually(t, func() bool {
		stat, err := os.ReadFile("/proc/" + strings.TrimSpace(string(child)) + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestAFailureSaysWhyAndShowsNoCredential(t *testing.T) {
	elsewhere := newHook(t, answering(http.StatusOK))
	redirect := func(w http.ResponseWriter, post received) {
		http.Redirect(w, post.Request, elsewhere.url, http.StatusTemporaryRedirect)
	}
	echo := func(w http.ResponseWriter, post received) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n\r\n", post.RequestURI)
		conn.Close()
	}
	closed := listen(t)
	closed.Close()
	relay := func(kind string, change func(*config.Destination)) config.Destination {
		destination, _ := newRelay(t, kind)
		change(&destination)
		return destination
	}
	hasty := func(destination config.Destination) config.Destination {
		destination.Timeout = config.StrictDuration(20 * time.Millisecond)
		return destination
	}
	for _, c := range []struct {
		destination config.Destination
		want        string
		isRefusal   bool
	}{
		{newHook(t, answering(http.StatusBadRequest)).webhook(), "it answered 400 Bad Request", true},
		{newHook(t, answering(http.StatusTooManyRequests)).webhook(), "it answered 429", false},
		{newHook(t, redirect).webhook(), "follows no redirect", false},
		{newHook(t, echo).webhook(), "malformed HTTP", false},
		{hasty(newHook(t, hang).webhook()), "timeout of 20ms", false},
		{(&hook{url: "http://" + password + "@" + closed.Addr().String() + "/" + password}).webhook(), "connection refused", false},

		{relay(config.NoTLS, func(d *config.Destination) { d.TLS = config.StartTLS }), "does not support STARTTLS", false},
		{relay(config.StartTLS, byName), "certificate is valid for", false},
		{relay(config.ImplicitTLS, byName), "certificate is valid for", false},
		{relay(config.StartTLS, func(d *config.Destination) { d.Login = "other" }), "wrong password ***", false},
		{relay(config.StartTLS, func(d *config.Destination) { d.To = "nobody@example.com" }), "no such user", true},
		{hasty(relay(config.NoTLS, func(d *config.Destination) { d.SMTP = listen(t).Addr().String() })), "timeout", false},

		{shell(`printf 'bad\n\033[2J https://h/hunter2 ' >&2; head -c 1000000 /dev/zero >&2; exit 3`), `exit status 3: bad\n\x1b[2J https://h \x00`, true},
		{hasty(shell("sleep 600")), "timeout of 20ms", false},
		{config.Destination{Command: []string{"/no/such"}, Timeout: patient}, "no such file", false},
	} {
		err := send(t.Context(), c.destination, "", awkward)
		text := fmt.Sprint(err)
		if !strings.Contains(text, c.want) || strings.Contains(text, password) || len(text) > longestProblem || isRefusal(err) != c.isRefusal {
			t.Errorf("got %q (a refusal: %v), want %q", text, isRefusal(err), c.want)
		}
	}
	if len(elsewhere.posts) > 0 {
		t.Error("a redirect was followed")
	}
}

// byName has a relay reached by a name that its certificate lacks.
func byName(d *config.Destination) { d.SMTP = strings.Replace(d.SMTP, "127.0.0.1", "localhost", 1) }
