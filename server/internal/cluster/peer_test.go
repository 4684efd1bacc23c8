package cluster

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// standIn returns a peer that a handler answers for, over real TLS.
func standIn(t *testing.T, handler http.HandlerFunc) *Peer {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	peers := NewPeers("a", nil, "secret", server.Client().Transport.(*http.Transport).TLSClientConfig)
	t.Cleanup(peers.Close)
	return peers.newPeer(&jobv1.Node{Name: "b", Address: server.Listener.Addr().String()})
}

func TestARelayedCallIsItsUsers(t *testing.T) {
	callers := make(chan Caller, 1)
	peer := standIn(t, func(_ http.ResponseWriter, r *http.Request) {
		for _, wrong := range []*Peers{NewPeers("b", nil, "other", nil), NewPeers("c", nil, "secret", nil)} {
			if _, err := wrong.Accept(r.Header); err == nil {
				t.Errorf("%s took the call", wrong.self)
			}
		}
		callers <- must(NewPeers("b", nil, "secret", nil).Accept(r.Header))
	})
	must(peer.Fetch(WithCaller(t.Context(), Caller{Name: "ann\n é", Own: true}), http.MethodGet, url.URL{}, nil)).Body.Close()
	if got := <-callers; got != (Caller{Name: "ann\n é", Own: true, Relayed: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestAPeersRefusalKeepsItsKind(t *testing.T) {
	busy := connect.NewError(connect.CodeResourceExhausted, errors.New("too many open"))
	busy.Meta().Set(BusyHeader, "1")
	for _, c := range []struct {
		refusal             *connect.Error
		isBusy, unreachable bool
	}{
		{refusal: busy, isBusy: true},
		{refusal: connect.NewError(connect.CodeResourceExhausted, errors.New("too large"))},
		{refusal: connect.NewError(connect.CodeUnavailable, errors.New("shutting down")), unreachable: true},
	} {
		peer := standIn(t, func(w http.ResponseWriter, r *http.Request) { connect.NewErrorWriter().Write(w, r, c.refusal) })
		_, fetched := peer.Fetch(t.Context(), http.MethodGet, url.URL{}, nil)
		_, called := peer.Jobs.QueryJob(t.Context(), &jobv1.QueryJobRequest{})
		for _, err := range []error{fetched, peer.Explain(t.Context(), called)} {
			if errors.Is(err, ErrBusy) != c.isBusy || errors.Is(err, ErrUnreachable) != c.unreachable || !strings.HasSuffix(err.Error(), c.refusal.Message()) {
				t.Errorf("%v became %v", c.refusal, err)
			}
		}
	}
}

func TestAStateDirectoryStaysOneNodes(t *testing.T) {
	dir := t.TempDir()
	identity := must(ClaimStateDir(dir, "cluster", "a"))
	_, otherName := ClaimStateDir(dir, "cluster", "b")
	_, otherCluster := ClaimStateDir(dir, "other", "a")
	if must(ClaimStateDir(dir, "cluster", "a")) != identity || otherName == nil || otherCluster == nil {
		t.Errorf("got %v and %v", otherName, otherCluster)
	}
}
