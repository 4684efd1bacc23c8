package notify

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protojson"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// These bound users' text, in characters, so that it fits ntfy's 4,096 bytes and Slack's 3,000 characters to a block.
const (
	longestName  = 100
	longestCause = 500
)

// testType is the type of a message that an admin has asked for.
const testType = "test"

// subjectOf returns job, flow, schedule or test.
func subjectOf(message *jobv1.Notification) string {
	subject, _, _ := strings.Cut(message.GetType(), ".")
	return subject
}

// outcome returns a line such as "Job 12 failed". It has no text of a user's.
func outcome(message *jobv1.Notification) string {
	ending := "failed"
	if message.GetSucceeded() {
		ending = "succeeded"
	}
	switch subjectOf(message) {
	case "job":
		return fmt.Sprintf("Job %d %s", message.GetJobNumber(), ending)
	case "flow":
		return fmt.Sprintf("Flow run %d %s", message.GetFlowRun(), ending)
	case "schedule":
		return "A scheduled run could not start"
	default:
		return "A test from jobd"
	}
}

// title returns the outcome, and the name of what has ended.
func title(message *jobv1.Notification) string {
	if message.GetName() == "" {
		return outcome(message)
	}
	return outcome(message) + ": " + printable(message.GetName(), longestName)
}

// headerTitle is the title for a reader that decodes RFC 2047, by which a name could otherwise spell a line break.
func headerTitle(message *jobv1.Notification) string {
	return strings.ReplaceAll(title(message), "=?", `=\?`)
}

// details returns the lines that follow the title, but for the link. Each begins with a label, so no user's text can pass for one.
func details(message *jobv1.Notification) (lines []string) {
	add := func(label, text string, longest int) {
		if text != "" {
			lines = append(lines, label+": "+printable(text, longest))
		}
	}
	add("Outcome", message.GetCause(), longestCause)
	add("Step", message.GetStep(), longestName)
	add("Schedule", message.GetSchedule(), longestName)
	add("Owner", message.GetOwner(), longestName)
	return lines
}

// plainBody returns the details, and then the link or else the command that shows more.
func plainBody(message *jobv1.Notification) string {
	return strings.Join(details(message), "\n") + "\nMore: " + cmp.Or(message.GetUrl(), showCommand(message)) + "\n"
}

func showCommand(message *jobv1.Notification) string {
	switch subjectOf(message) {
	case "job":
		return fmt.Sprint("jobc describe ", message.GetJobNumber())
	case "flow":
		return fmt.Sprint("jobc flow status ", message.GetFlowRun())
	case "schedule":
		return "jobc schedule list"
	default:
		return "jobc notify"
	}
}

// link returns a message's page in the dashboard, or "" if there is no dashboard.
func link(dashboard string, message *jobv1.Notification) string {
	if dashboard == "" {
		return ""
	}
	switch subjectOf(message) {
	case "job":
		return dashboard + "/#/jobs/" + message.GetJobId()
	case "flow":
		return fmt.Sprint(dashboard, "/#/flows/", message.GetFlowRun())
	case "schedule":
		return dashboard + "/#/schedules/" + url.PathEscape(message.GetSchedule()) + "?owner=" + url.QueryEscape(message.GetOwner())
	default:
		return dashboard + "/"
	}
}

// dashboard returns where users open that, or "" for a server that has no port.
func (c *Courier) dashboard() string {
	if public := c.config.Settings().PublicURL; public != "" {
		return public
	}
	host, port, err := net.SplitHostPort(c.config.Address)
	if err != nil {
		return ""
	}
	if net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
	}
	return "https://" + net.JoinHostPort(cmp.Or(host, "localhost"), port)
}

// printable returns a text as one line of at most some characters, with all that could act on a terminal or a header escaped.
func printable(text string, longest int) string {
	var safe []rune
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe = append(safe, r)
		} else {
			safe = append(safe, []rune(strings.Trim(strconv.QuoteRune(r), "'"))...)
		}
		if len(safe) > longest {
			return string(safe[:longest-len("...")]) + "..."
		}
	}
	return string(safe)
}

// asJSON returns a message as a webhook or a command gets it: on one line, and with "succeeded" even if that is false.
func asJSON(message *jobv1.Notification) ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
}
