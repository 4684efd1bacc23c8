package overssh

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

// Runtime is the runtime "ssh". Its target is a [target.Host].
var Runtime = remote.Runtime{Open: open, Answer: answer}

// answer answers a query that jobd has about a host.
func answer(ctx context.Context, query target.Query) ([]byte, error) {
	var host target.Host
	if err := json.Unmarshal(query.Target, &host); err != nil {
		return nil, err
	}
	switch query.Question {
	case target.Probe:
		found, err := probe(ctx, host)
		return []byte(found.String()), err
	case target.HostKey:
		return scanHostKey(ctx, host)
	case target.ReadFile:
		return readFile(ctx, host, query.Path)
	default:
		return nil, errors.ErrUnsupported
	}
}

// probe logs in once, and returns what the machine is.
func probe(ctx context.Context, host target.Host) (found target.Platform, _ error) {
	l := newLink(host, 0)
	defer l.close()
	err := l.do(ctx, func(c *conn) (err error) {
		err = c.checkSessions()
		if err == nil {
			found, err = c.identify(host.Want)
		}
		if err == nil {
			return nil
		}
		// A check that failed because the link broke says nothing of the machine, and must not pass for a mismatch.
		return cmp.Or(c.ping(), err)
	})
	return found, err
}

var hostKeyAlgorithms = []string{
	ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
}

// scanHostKey begins a handshake, and goes no further than the server's key.
func scanHostKey(ctx context.Context, host target.Host) ([]byte, error) {
	var shown atomic.Pointer[[]byte]
	config := &ssh.ClientConfig{
		HostKeyAlgorithms: hostKeyAlgorithms,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			shown.Store(new(ssh.MarshalAuthorizedKey(key)))
			return errors.ErrUnsupported
		},
	}
	_, err := handshake(ctx, host.Endpoint("22"), config, Silence)
	if key := shown.Load(); key != nil {
		return bytes.TrimSpace(*key), nil
	}
	return nil, err
}

// readFile returns a file of up to 1 MiB.
func readFile(ctx context.Context, host target.Host, path string) (data []byte, _ error) {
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
