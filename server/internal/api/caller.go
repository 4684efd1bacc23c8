package api

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
)

// caller is who makes a request, and how that request is going.
type caller struct {
	policy.User
	peer pki.Peer
	// local is set for a caller on the socket, whose peer then has only a name.
	local *localConn
	// unaudited is set for an account that is not let in, and whose refusal has been recorded lately.
	unaudited bool
	path      string
	address   string

	auditLog audit.Log
	log      *slog.Logger

	// call is set once the request has been let in.
	call *call
	// decoded is set if the request is a unary RPC that has reached its handler.
	decoded bool
	// failure is the code of the error that the request is answered with, if any.
	failure connect.Code
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

// audit records an action of the caller's.
func (c *caller) audit(action string, details ...any) {
	c.auditLog.Record(c.peer.Name, action, append(details, "from", c.address)...)
}

// auditDenial records that the caller was refused something.
func (c *caller) auditDenial(reason string, details ...any) {
	if c.unaudited {
		return
	}
	details = append(details, "call", fmt.Sprintf("%.200s", c.path), "reason", fmt.Sprintf("%.500s", reason), "from", c.address)
	c.auditLog.Deny(c.peer.Name, details...)
}

// authenticator works out who is calling.
type authenticator struct {
	trust   *pki.Trust
	peers   *cluster.Peers
	policy  func() *policy.Policy
	audit   audit.Log
	log     *slog.Logger
	refused refusedAccounts
}

// authenticate wraps the whole port, so that no stream or route can miss it.
func (a *authenticator) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &caller{path: r.URL.Path, address: r.RemoteAddr, auditLog: a.audit, log: a.log}
		ctx := context.WithValue(r.Context(), callerKey{}, c)
		if err := a.identify(c, r); err != nil {
			refuseStranger(w, r.WithContext(ctx), err)
			return
		}
		a.log.Debug("request", "user", c.GetName(), "path", r.URL.Path)
		ctx = cluster.WithCaller(ctx, cluster.Caller{Name: c.peer.Name, Own: c.peer.Own, Account: c.Account, Relayed: c.peer.Node})
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// identify gives a caller its peer and its user. A call from another node is that of the user whom the node names.
func (a *authenticator) identify(c *caller, r *http.Request) (err error) {
	if local := connectionOf(r.Context()).local; local != nil {
		return a.identifyLocal(c, local)
	}
	c.peer, err = a.trust.Identify(r.TLS)
	if err != nil {
		return connect.NewError(connect.CodeUnauthenticated, err)
	}
	if c.peer.Node && r.URL.Path == healthCheck { // a probe, with the node's own certificate
		c.User = policy.User{User: &jobv1.User{}}
		return nil
	}
	if c.peer.Node {
		return a.identifyRelayed(c, r)
	}
	if err := policy.CheckCertificateName(c.peer.Name); err != nil {
		return err
	}
	c.User, err = a.policy().FindCaller(c.peer.Name, c.peer.Own)
	return err
}

func (a *authenticator) identifyRelayed(c *caller, r *http.Request) error {
	relayed, err := a.peers.Accept(r.Header)
	if err != nil {
		return connect.NewError(connect.CodeUnauthenticated, err)
	}
	c.peer.Name = relayed.Name
	c.peer.Own = relayed.Own
	c.User, err = a.policy().FindCaller(c.peer.Name, c.peer.Own)
	c.Account = relayed.Account
	return err
}

func (a *authenticator) identifyLocal(c *caller, conn *localConn) error {
	c.local = conn
	c.address = conn.describe()
	err := conn.refusal
	if err == nil {
		c.User, err = a.policy().FindPeer(conn.uid)
	}
	c.peer = pki.Peer{Name: c.GetName(), Own: true}
	c.unaudited = err != nil && !a.refused.mayAudit(conn.uid)
	return err
}

// credentials returns a text that is the same for the callers who have shown the same, and so have the same rights.
func (c *caller) credentials() string {
	if c.local != nil {
		return c.local.credentials()
	}
	return c.peer.Key()
}

func refuseStranger(w http.ResponseWriter, r *http.Request, err error) {
	closeAfter(w, r)
	if opensDashboard(r) {
		refusePage(w, r, err)
		return
	}
	refuse(w, r, err)
}
