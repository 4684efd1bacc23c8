package overwinrm

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/masterzen/winrm"
	"github.com/masterzen/winrm/soap"
)

const (
	// sendSize keeps a message within 16 KiB. The library splits a longer one, as only CredSSP is known to allow.
	sendSize = 10 << 10
	// startTimeout is for the steps in which Windows loads a profile or PowerShell.
	startTimeout = 30 * time.Second
)

// An id goes into later messages unescaped.
var validID = regexp.MustCompile(`^[\w:-]{1,100}$`)

var errGone = errors.New("the PowerShell that kept it on the other machine is gone")

// shell is a WinRM shell with one command. It outlives connections, and its processes end with it.
type shell struct {
	service
	id, command string
	stderr      []byte // the start of the command's stderr
	done        bool   // the command has ended
}

// open replaces any earlier shell. The service deletes the new one once it has been idle for so long.
func (s *shell) open(ctx context.Context, idle time.Duration, command string) error {
	if err := s.delete(ctx, startTimeout); err != nil {
		return err
	}
	made, err := s.post(ctx, startTimeout, createRequest(idle))
	if err != nil {
		return err
	}
	s.id = cmp.Or(made.ShellID, made.Created)
	if !validID.MatchString(s.id) {
		s.id = ""
		return errors.New("WinRM gave its shell no valid id")
	}
	made, err = s.post(ctx, startTimeout, func(url string, p *winrm.Parameters) *soap.SoapMessage {
		return winrm.NewExecuteCommandRequest(url, s.id, command, nil, p)
	})
	if err != nil {
		return err
	}
	s.command = made.Command
	s.stderr = nil
	s.done = false
	if !validID.MatchString(s.command) {
		return errors.New("WinRM gave its command no valid id")
	}
	return nil
}

// createRequest is the library's, with an idle timeout.
func createRequest(idle time.Duration) request {
	return func(url string, p *winrm.Parameters) *soap.SoapMessage {
		message := soap.NewMessage()
		message.Header().To(url).ReplyTo("http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous").
			MaxEnvelopeSize(p.EnvelopeSize).Id("uuid:" + uuid.NewString()).Locale(p.Locale).Timeout(p.Timeout).
			Action("http://schemas.xmlsoap.org/ws/2004/09/transfer/Create").
			ResourceURI("http://schemas.microsoft.com/wbem/wsman/1/windows/shell/cmd").
			AddOption(soap.NewHeaderOption("WINRS_NOPROFILE", "FALSE")).
			AddOption(soap.NewHeaderOption("WINRS_CODEPAGE", "65001")).Build()
		body := message.CreateBodyElement("Shell", soap.DOM_NS_WIN_SHELL)
		for _, field := range [][2]string{{"InputStreams", "stdin"}, {"OutputStreams", "stdout stderr"}, {"IdleTimeOut", duration(idle)}} {
			message.CreateElement(body, field[0], soap.DOM_NS_WIN_SHELL).SetContent(field[1])
		}
		return message
	}
}

// send may have delivered any part of the text when it fails.
func (s *shell) send(ctx context.Context, timeout time.Duration, text string) error {
	for part := range slices.Chunk([]byte(text), sendSize) {
		if _, err := s.post(ctx, timeout, func(url string, p *winrm.Parameters) *soap.SoapMessage {
			return winrm.NewSendInputRequest(url, s.id, s.command, part, false, p)
		}); err != nil {
			return err
		}
	}
	return nil
}

// receive returns more of the command's stdout, which is lost if the link fails. At its end it gives errGone.
func (s *shell) receive(ctx context.Context, timeout time.Duration) (output []byte, _ error) {
	got, err := s.post(ctx, timeout, func(url string, p *winrm.Parameters) *soap.SoapMessage {
		return winrm.NewGetOutputRequest(url, s.id, s.command, "stdout stderr", p)
	})
	if isFault(err, "InvalidSelectors") {
		return nil, fmt.Errorf("%w, as after a reboot", errGone)
	}
	if err != nil {
		return nil, err
	}
	for _, stream := range got.Streams {
		data, err := base64.StdEncoding.DecodeString(strings.TrimSpace(stream.Data))
		if err != nil {
			return nil, fmt.Errorf("WinRM sent malformed output: %w", err)
		}
		if stream.Name == "stdout" {
			output = append(output, data...)
		} else {
			s.stderr = append(s.stderr, data[:min(len(data), 300-len(s.stderr))]...)
		}
	}
	s.done = strings.HasSuffix(got.State.Name, "/Done")
	if !s.done {
		return output, nil
	}
	if len(s.stderr) > 0 {
		return output, fmt.Errorf("%w, after saying %q", errGone, s.stderr)
	}
	return output, errGone
}

// delete takes any answer for success, since a fault leaves nothing else to try.
func (s *shell) delete(ctx context.Context, timeout time.Duration) error {
	if s.id == "" {
		return nil
	}
	_, err := s.post(ctx, timeout, func(url string, p *winrm.Parameters) *soap.SoapMessage {
		return winrm.NewDeleteShellRequest(url, s.id, p)
	})
	_, answered := errors.AsType[*fault](err)
	if err != nil && !answered {
		return err
	}
	s.id = ""
	return nil
}
