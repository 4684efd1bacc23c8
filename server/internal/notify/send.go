package notify

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
)

// longestProblem bounds, in characters, the text of a failure.
const longestProblem = 500

// refusal is a failure that may be due to the one message, and so is no reason to pause before the next.
type refusal struct{ error }

func isRefusal(err error) bool {
	_, is := errors.AsType[refusal](err)
	return is
}

// send makes one try, within the destination's timeout. Its error is one printable line with no credential.
func send(ctx context.Context, destination config.Destination, address string, message *jobv1.Notification) error {
	// The address is checked again, since the config may have changed since the submit.
	recipient, err := destination.Recipient(message.GetOwner(), address)
	if err != nil {
		return refusal{errors.New(printable(err.Error(), longestProblem))}
	}
	timeout := time.Duration(destination.Timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch destination.Kind() {
	case config.Webhook:
		err = sendWebhook(ctx, destination, message)
	case config.Slack:
		err = sendSlack(ctx, destination, message)
	case config.Ntfy:
		err = sendNtfy(ctx, destination, message)
	case config.SMTP:
		err = sendMail(ctx, destination, recipient, message)
	case config.Command:
		err = runCommand(ctx, destination, message)
	}
	if err == nil {
		return nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("it took longer than its timeout of %v", timeout)
	}
	problem := errors.New(printable(redact(err.Error(), destination), longestProblem))
	if isRefusal(err) {
		return refusal{problem}
	}
	return problem
}

// anyURL has a URL's scheme and host as its groups.
var anyURL = regexp.MustCompile(`(\w+://)(?:[^\s/]*@)?([^\s/?]*)\S*`)

// redact takes credentials out of a failure's text, in which the other side may have repeated what it was sent.
func redact(text string, destination config.Destination) string {
	credentials := []string{destination.Secret, destination.Token, destination.Password}
	if parsed, err := url.Parse(destination.URL); err == nil {
		password, _ := parsed.User.Password()
		credentials = append(credentials, password, parsed.RawQuery, strings.TrimRight(parsed.EscapedPath(), "/"))
	}
	text = anyURL.ReplaceAllString(text, "$1$2")
	for _, credential := range credentials {
		if credential != "" {
			text = strings.ReplaceAll(text, credential, "***")
		}
	}
	return text
}
