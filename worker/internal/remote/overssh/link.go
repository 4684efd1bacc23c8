package overssh

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pkg/sftp"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

// link is the connection to a machine, which it makes again whenever it must. It is safe for concurrent use.
type link struct {
	host    target.Host
	silence time.Duration
	retrier *remote.Retrier

	mu   sync.Mutex // guards conn
	conn *conn
}

func newLink(host target.Host, lostAfter time.Duration) *link {
	l := &link{host: host, silence: Silence, retrier: remote.NewRetrier(lostAfter)}
	if lostAfter > 0 {
		l.silence = max(time.Second, min(Silence, lostAfter/2))
	}
	return l
}

// do repeats a step that a broken connection has cut short. The step must allow for an earlier try having taken effect.
func (l *link) do(ctx context.Context, step func(*conn) error) error {
	return l.retrier.Try(ctx, func() error {
		c, err := l.connect(ctx)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { l.drop(c) })()
		err = step(c)
		if err == nil {
			return nil
		}
		if c.ping() == nil {
			return err
		}
		l.drop(c)
		return remote.Broken(err)
	})
}

// connect returns the link's connection, and makes one if there is none.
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
			return nil, remote.Broken(err)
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
