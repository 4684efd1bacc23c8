package api

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
)

// refusalTime is how long a connection past its user's limit is kept, to tell its requests so.
const refusalTime = 2 * time.Second

// connections holds the open connections to their limits, in all and for each certificate or local account.
// It counts by certificate and not by user, so that a revoked certificate crowds out only itself.
//
// At the limit in all, a new connection takes the place of one that has shown no certificate, from the address that has
// the most of those. So an address without a certificate crowds out only itself too. A connection to the socket is
// such a stranger until its account has been let in.
type connections struct {
	policy func() *policy.Policy
	log    *slog.Logger

	mu          sync.Mutex // guards the rest, and each connection's fields
	open        map[net.Conn]*connection
	byHolder    map[string]int
	strangers   strangers
	lastWarning time.Time
}

// connection is what is known of one client's connection.
type connection struct {
	// local is set for a connection to the socket.
	local *localConn
	// holder is the id of the client's certificate, or its uid, once that is known.
	holder  string
	refused bool
	// stranger is set until then.
	stranger *stranger
}

type connectionKey struct{}

func connectionOf(ctx context.Context) *connection { return ctx.Value(connectionKey{}).(*connection) }

func newConnections(current func() *policy.Policy, log *slog.Logger) *connections {
	return &connections{
		policy:    current,
		log:       log,
		open:      map[net.Conn]*connection{},
		byHolder:  map[string]int{},
		strangers: strangers{},
	}
}

// add is the server's ConnContext.
func (cs *connections) add(ctx context.Context, conn net.Conn) context.Context {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := &connection{stranger: cs.strangers.add(conn)}
	c.local, _ = conn.(*localConn)
	cs.open[conn] = c
	limit := int(cs.policy().Config.MaxConnections)
	if len(cs.open) > limit {
		evicted := cs.strangers.oldestOfMost()
		cs.forget(evicted)
		cutOff(evicted) // before the handshake there is no way to say why
		if time.Since(cs.lastWarning) > time.Minute {
			cs.lastWarning = time.Now()
			cs.log.Warn("refusing connections past the limit of --max-connections", "limit", limit)
		}
	}
	return context.WithValue(ctx, connectionKey{}, c)
}

// change is the server's ConnState. It counts a connection from the first that is heard on it, request or not.
func (cs *connections) change(conn net.Conn, state http.ConnState) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.open[conn]
	switch {
	case c == nil:
	case state == http.StateClosed:
		cs.forget(conn)
	case state == http.StateActive && c.stranger != nil && c.local == nil:
		cs.count(conn, pki.ID(conn.(*tls.Conn).ConnectionState().PeerCertificates[0]))
	}
}

// forget needs cs.mu.
func (cs *connections) forget(conn net.Conn) {
	c := cs.open[conn]
	delete(cs.open, conn)
	switch {
	case c.stranger != nil:
		cs.strangers.remove(c.stranger)
	case !c.refused:
		cs.byHolder[c.holder]--
	}
}

// count needs cs.mu.
func (cs *connections) count(conn net.Conn, holder string) {
	c := cs.open[conn]
	cs.strangers.remove(c.stranger)
	c.stranger = nil
	c.holder = holder
	c.refused = cs.byHolder[c.holder] >= int(cs.policy().Config.MaxUserConnections)
	if c.refused {
		time.AfterFunc(refusalTime, func() { cutOff(conn) })
		return
	}
	cs.byHolder[c.holder]++
}

// cutOff closes a connection without TLS's farewell, which could block.
func cutOff(conn net.Conn) {
	if secure, isTLS := conn.(*tls.Conn); isTLS {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

// isRefused reports whether a connection, whose caller has been let in, is past its holder's limit.
func (cs *connections) isRefused(c *connection) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.local != nil && c.stranger != nil && cs.open[c.local] == c {
		cs.count(c.local, c.local.credentials())
	}
	return c.refused
}

// limit refuses the requests on a connection that is past its holder's limit.
func (cs *connections) limit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !cs.isRefused(connectionOf(r.Context())) {
			next.ServeHTTP(w, r)
			return
		}
		closeAfter(w, r)
		limit := cs.policy().Config.MaxUserConnections
		refuse(w, r, tooBusy("you have too many connections open: the limit is %d (the server's --max-user-connections)", limit))
	})
}
