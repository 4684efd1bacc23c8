package overssh

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/jobd/jobd/worker/internal/target"
)

// conn is one SSH connection, with SFTP open on it.
type conn struct {
	*sftp.Client
	ssh *ssh.Client
}

// ping returns an error if the connection is dead.
func (c *conn) ping() error {
	_, err := c.RealPath(".")
	return err
}

// shell starts a script, and returns what it prints. The script goes through stdin, since the account's
// own shell may quote in any way.
func (c *conn) shell(script string) (_ io.Reader, _ *ssh.Session, err error) {
	session, err := c.ssh.NewSession()
	if err != nil {
		return nil, nil, err
	}
	output, sink := io.Pipe()
	session.Stdin = strings.NewReader("{ " + script + "\n}\n") // the braces keep half of a script from running
	session.Stdout = sink
	session.Stderr = sink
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
func (c *conn) identify(want target.Platform) (target.Platform, error) {
	line, err := c.run(`for tool in awk cat dd env mkfifo ps touch wc; do command -v $tool >/dev/null || { echo "it lacks $tool"; exit 1; }; done; echo "$(uname -s) $(uname -m)"`)
	if err != nil {
		return target.Platform{}, fmt.Errorf("%w: it needs a POSIX shell and utilities, and %w", target.ErrMismatch, err)
	}
	found := target.Platform{Shell: "sh"}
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
			return fmt.Errorf("%w: a job needs %d sessions on one connection, and its sshd allows %d; raise MaxSessions in sshd_config", target.ErrMismatch, sessionsPerJob, open)
		}
		if err != nil {
			return err
		}
		defer session.Close()
	}
	return nil
}
