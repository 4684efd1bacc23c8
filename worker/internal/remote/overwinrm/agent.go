package overwinrm

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/masterzen/winrm"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

var (
	//go:embed process.ps1
	processScript string
	//go:embed files.ps1
	filesScript string
	//go:embed agent.ps1
	agentScript string
)

// loader reads the scripts from stdin, since cmd.exe allows a command only 8191 characters.
const loader = `$ErrorActionPreference = 'Stop'
try {
	$requests = [IO.StreamReader]::new([Console]::OpenStandardInput(), [Text.Encoding]::ASCII, $false, 65536)
	& ([ScriptBlock]::Create([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($requests.ReadLine()))))
} catch { [Console]::Error.WriteLine($_.Exception.Message) }`

const (
	// piece is the most data that a field holds.
	piece   = 96 << 10
	maxLine = 1 << 20
)

// agent calls agent.ps1. It is not safe for concurrent use.
type agent struct {
	shell
	lostAfter time.Duration
	retrier   *remote.Retrier

	running bool
	number  int    // of the latest request
	unread  []byte // of its output
	machine
}

// machine is what the agent says of its host.
type machine struct {
	target.Platform
	version string // of PowerShell
	cmd     string // the path of cmd.exe
}

// refusal is the script's own error, after which it goes on.
type refusal string

func (r refusal) Error() string { return fmt.Sprintf("%.300q", string(r)) }

func newAgent(host target.Host, lostAfter time.Duration) *agent {
	return &agent{
		shell:     shell{service: service{host: host}},
		lostAfter: lostAfter,
		retrier:   remote.NewRetrier(lostAfter),
	}
}

// timeout returns how long one request may take. It is short enough to notice a silent link, and mend it, before the
// script gives up on jobd.
func (a *agent) timeout() time.Duration {
	if !a.running || a.lostAfter == 0 {
		return startTimeout
	}
	return max(time.Second, min(a.lostAfter/8, startTimeout))
}

// launch starts the script and checks the machine. Each try takes a new shell, as nothing is there yet.
func (a *agent) launch(ctx context.Context) error {
	command := strings.Replace(winrm.Powershell(loader), " ", " -NoLogo -NoProfile -NonInteractive -InputFormat None ", 1)
	a.running = false
	err := a.retrier.Try(ctx, func() error {
		if err := a.open(ctx, a.lostAfter+2*time.Minute, command); err != nil {
			return err
		}
		a.number = 1
		a.unread = nil
		found, err := a.ask(ctx, encode(processScript+filesScript+agentScript)+a.line("hello"))
		switch {
		case errors.Is(err, errGone):
			return fmt.Errorf("it needs Windows PowerShell 5.1 in full language mode, but that ended and said %q", a.stderr)
		case isFault(err, "TimedOut"):
			return remote.Broken(err)
		case err != nil:
			return err
		case len(found) != 4:
			return errMalformed
		}
		platform := target.Platform{OS: strings.TrimSuffix(found[0], "_NT"), Arch: found[1], Shell: "powershell"}
		a.machine = machine{Platform: platform, version: found[2], cmd: found[3]}
		return nil
	})
	if err != nil {
		return err
	}
	a.running = true
	return a.host.Want.Check(a.Platform)
}

var errMalformed = errors.New("its PowerShell gave a malformed reply")

// call has the script act once, however often the link breaks. The reply has at least so many fields.
func (a *agent) call(ctx context.Context, fields int, verb string, args ...any) (reply []string, _ error) {
	a.number++
	line := a.line(verb, args...)
	err := a.retrier.Try(ctx, func() (err error) {
		reply, err = a.ask(ctx, line)
		_, answered := errors.AsType[refusal](err)
		if answered || errors.Is(err, errGone) {
			return err
		}
		return remote.Broken(err) // even a refused login, since the job may be running
	})
	if err == nil && len(reply) < fields {
		err = errMalformed
	}
	return reply, err
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// line encodes a request. It begins with a line break, which ends whatever an earlier try has left unfinished.
func (a *agent) line(verb string, args ...any) string {
	words := []string{verb}
	for _, arg := range args {
		words = append(words, encode(fmt.Sprint(arg)))
	}
	body := strings.Join(words, " ")
	return fmt.Sprintf("\r\n%d %d %s\r\n", a.number, len(body), body)
}

// ask sends a request once, and reads its reply.
func (a *agent) ask(ctx context.Context, line string) ([]string, error) {
	if a.done {
		return nil, errGone
	}
	// After a fault the output tells more: the script has ended, or waits for us to take an old reply.
	unsent := a.send(ctx, a.timeout(), line)
	_, answered := errors.AsType[*fault](unsent)
	if unsent != nil && !answered {
		return nil, unsent
	}
	for began := time.Now(); len(a.unread) < maxLine && time.Since(began) < 10*a.timeout(); {
		output, err := a.receive(ctx, a.timeout())
		a.unread = append(a.unread, output...)
		reply := a.takeReply()
		switch {
		case len(reply) > 0 && reply[0] == "ok":
			return reply[1:], nil
		case len(reply) > 0:
			return nil, refusal(strings.Join(reply[1:], " "))
		case errors.Is(err, errGone):
			return nil, err
		case err != nil:
			a.unread = nil
			return nil, cmp.Or(unsent, err)
		}
	}
	a.unread = nil
	return nil, errMalformed
}

// takeReply returns the reply to the latest request, if it has come. It skips torn lines and older replies.
func (a *agent) takeReply() []string {
	for {
		line, rest, whole := bytes.Cut(a.unread, []byte("\n"))
		if !whole {
			return nil
		}
		a.unread = rest
		if reply := parseReply(strings.TrimSuffix(string(line), "\r"), a.number); reply != nil {
			return reply
		}
	}
}

func parseReply(line string, number int) []string {
	parts := strings.SplitN(line, " ", 3)
	if len(parts) != 3 || parts[0] != strconv.Itoa(number) || parts[1] != strconv.Itoa(len(parts[2])) {
		return nil
	}
	words := strings.Split(parts[2], " ")
	for i, word := range words[1:] {
		data, err := base64.StdEncoding.DecodeString(word)
		if err != nil {
			return nil
		}
		words[i+1] = string(data)
	}
	return words
}

// close deletes the shell, and with it any process that is left. The service does that for an idle one too.
func (a *agent) close(ctx context.Context) {
	defer a.hangUp()
	if a.id != "" && !a.retrier.Exhausted() {
		_ = a.retrier.Try(ctx, func() error { return a.delete(ctx, a.timeout()) })
	}
}
