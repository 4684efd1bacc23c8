package notify

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/wneessen/go-mail"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
)

// refusingSteps are those of SMTP at which a server judges the one message.
var refusingSteps = []mail.SendErrReason{mail.ErrSMTPRcptTo, mail.ErrSMTPDataClose}

// sendMail hands the message to a relay. The connection lasts until ctx ends, so the caller must end that.
func sendMail(ctx context.Context, destination config.Destination, recipient string, message *jobv1.Notification) error {
	letter, err := newLetter(destination.From, recipient, message)
	if err != nil {
		return refusal{err}
	}
	client, err := newMailClient(ctx, destination)
	if err != nil {
		return err
	}
	err = client.DialAndSendWithContext(ctx, letter)
	if letter.IsDelivered() { // a failure to say goodbye must not cause a repeat
		return nil
	}
	failed, isSendError := errors.AsType[*mail.SendError](err)
	if isSendError && slices.Contains(refusingSteps, failed.Reason) {
		return refusal{err}
	}
	return err
}

func newLetter(from, to string, message *jobv1.Notification) (*mail.Msg, error) {
	letter := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := cmp.Or(letter.From(from), letter.To(to)); err != nil {
		return nil, err
	}
	sender := letter.GetFrom()[0].Address
	letter.SetMessageIDWithValue(message.GetId() + sender[strings.LastIndexByte(sender, '@'):])
	letter.SetGenHeader("Auto-Submitted", "auto-generated") // so that no out-of-office reply answers it
	letter.Subject(headerTitle(message))
	letter.SetBodyString(mail.TypeTextPlain, title(message)+"\n\n"+plainBody(message))
	return letter, nil
}

func newMailClient(ctx context.Context, destination config.Destination) (*mail.Client, error) {
	host, _, err := net.SplitHostPort(destination.SMTP)
	if err != nil {
		return nil, err
	}
	options := []mail.Option{
		mail.WithTimeout(time.Duration(destination.Timeout)),
		mail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) { return dialRelay(ctx, destination, host) }),
	}
	if destination.TLS != config.StartTLS { // which is the library's default, and which it then insists on
		options = append(options, mail.WithTLSPolicy(mail.NoTLS))
	}
	if destination.Login != "" {
		options = append(options,
			mail.WithUsername(destination.Login),
			mail.WithPassword(destination.Password),
			mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin),
		)
	}
	return mail.NewClient(host, options...)
}

// dialRelay returns a connection that is closed when ctx ends. The library heeds a context only while it dials, and
// leaves the connection open after some failures.
func dialRelay(ctx context.Context, destination config.Destination, host string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", destination.SMTP)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if destination.TLS == config.ImplicitTLS {
		return tls.Client(conn, &tls.Config{ServerName: host}), nil
	}
	return conn, nil
}
