package overssh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/jobd/jobd/worker/internal/far"
)

// conn is one connection.
type conn struct {
	*sftp.Client
	ssh *ssh.Client
}

// link connects again whenever it must. It is safe for concurrent use.
type link struct {
	host     far.Host
	silence  time.Duration
	patience *far.Patience

	mu   sync.Mutex // guards conn
	conn *conn
}

func newLink(host far.Host, patience time.Duration) *link {
	l := &link{host: host, silence: Silence, patience: far.NewPatience(patience)}
	if patience > 0 {
		l.silence = max(time.Second, min(Silence, patience/2))
	}
	return l
}

// do repeats a step that a broken connection has cut short.
func (l *link) do(ctx context.Context, step func(*conn) error) error {
	return l.patience.Try(ctx, func() error {
		c, err := l.connect(ctx)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { l.drop(c) })()
		err = step(c)
		if err == nil {
			return nil
		}
		if _, dead := c.RealPath("."); dead == nil {
			return err
		}
		l.drop(c)
		return far.Broken(err)
	})
}

func (l *link) connect(ctx context.Context) (*conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		return l.conn, nil
	}
	client, err := Dial(ctx, l.host, l.silence)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	files, err := sftp.NewClient(client, sftp.UseConcurrentWrites(true))
	if err != nil {
		_, _, dead := client.SendRequest("keepalive@openssh.com", true, nil)
		_ = client.Close()
		if dead != nil {
			return nil, far.Broken(err)
		}
		return nil, fmt.Errorf("%s gives no SFTP, or the account's login prints something: %w", l.host.Address, err)
	}
	l.conn = &conn{files, client}
	return l.conn, nil
}

func (l *link) drop(c *conn) {
	_ = c.ssh.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == c {
		l.conn = nil
	}
}

func (l *link) close() {
	if l.conn != nil {
		l.drop(l.conn)
	}
}

// shell starts a script, and returns what it prints. The script goes through stdin, since the account's
// own shell may quote in any way.
func (c *conn) shell(script string) (_ io.Reader, _ *ssh.Session, err error) {
	session, err := c.ssh.NewSession()
	if err != nil {
		return nil, nil, err
	}
	output, sink := io.Pipe()
	session.Stdin, session.Stdout, session.Stderr = strings.NewReader("{ "+script+"\n}\n"), sink, sink // the braces keep half of it from running
	if err := session.Start("exec sh -s"); err != nil {
		_ = session.Close()
		return nil, nil, err
	}
	go func() { sink.CloseWithError(session.Wait()) }()
	return output, session, nil
}

// maxAnswer bounds what a script may print.
const maxAnswer = 64 << 10

// run returns the last line that a script prints.
func (c *conn) run(script string) (string, error) {
	output, session, err := c.shell(script)
	if err != nil {
		return "", err
	}
	defer session.Close()
	text, err := io.ReadAll(io.LimitReader(output, maxAnswer))
	text = bytes.TrimSpace(text)
	line := string(text[bytes.LastIndexByte(text, '\n')+1:])
	if err != nil {
		return "", fmt.Errorf("sh said %.200q: %w", line, err)
	}
	return line, nil
}

func (c *conn) writeFile(path string, content io.Reader) error {
	file, err := c.Create(path)
	if err != nil {
		return err
	}
	if _, err := file.ReadFromWithConcurrency(content, 0); err != nil {
		_ = file.Close()
		return err
	}
	return file.Close()
}

// identify refuses a machine that is not what is wanted.
func (c *conn) identify(want far.Platform) (far.Platform, error) {
	line, err := c.run(`for tool in awk cat dd env mkfifo ps touch wc; do command -v $tool >/dev/null || { echo "it lacks $tool"; exit 1; }; done; echo "$(uname -s) $(uname -m)"`)
	if err != nil {
		return far.Platform{}, fmt.Errorf("%w: it needs a POSIX shell and utilities, and %w", far.ErrMismatch, err)
	}
	found := far.Platform{Shell: "sh"}
	found.OS, found.Arch, _ = strings.Cut(line, " ")
	return found, want.Check(found)
}

// sessionsPerJob is how many sessions a job's connection may have open at once, with that of SFTP.
const sessionsPerJob = 4

// checkSessions refuses a server that allows too few.
func (c *conn) checkSessions() error {
	for open := 1; open < sessionsPerJob; open++ {
		session, err := c.ssh.NewSession()
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); refused {
			return fmt.Errorf("%w: a job needs %d sessions on one connection, and its sshd allows %d; raise MaxSessions in sshd_config", far.ErrMismatch, sessionsPerJob, open)
		}
		if err != nil {
			return err
		}
		defer session.Close()
	}
	return nil
}

// Probe logs in once, and returns what the machine is.
func Probe(ctx context.Context, host far.Host) (string, error) {
	l := newLink(host, 0)
	defer l.close()
	var found far.Platform
	err := l.do(ctx, func(c *conn) (err error) {
		err = c.checkSessions()
		if err == nil {
			found, err = c.identify(host.Want)
		}
		if err != nil {
			if _, dead := c.RealPath("."); dead != nil {
				return dead // which says nothing of the machine
			}
		}
		return err
	})
	return found.String(), err
}

// ReadFile returns a file of up to 1 MiB.
func ReadFile(ctx context.Context, host far.Host, path string) (data []byte, _ error) {
	l := newLink(host, 0)
	defer l.close()
	err := l.do(ctx, func(c *conn) error {
		file, err := c.Open(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, 1<<20))
		return err
	})
	return data, err
}
