package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/certs"
)

// Trust decides who is at the other end of a connection.
type Trust struct {
	*certs.Reloader
	dir     Dir
	own     atomic.Pointer[x509.Certificate] // jobd's own authority, if it has one
	refused atomic.Pointer[map[string]bool]  // the IDs that other nodes have revoked
}

// Peer is the holder of a certificate.
type Peer struct {
	Name string
	// Own is whether jobd's own authority issued it.
	Own bool
	// Node is whether it is one of a cluster's. The name then means nothing.
	Node  bool
	chain []*x509.Certificate
}

// NewTrust reads the server's files. Revocations are looked up in d.
func NewTrust(files certs.Files, d Dir) (t *Trust, err error) {
	t = &Trust{dir: d}
	t.Reloader, err = certs.NewReloader(files)
	if err == nil {
		t.findOwn()
	}
	return t, err
}

// Reload reads the server's files again. After an error, what was in force stays so.
func (t *Trust) Reload() error {
	err := t.Reloader.Reload()
	if err == nil {
		t.findOwn()
	}
	return err
}

// findOwn works out which authority is jobd's own.
func (t *Trust) findOwn() {
	own := t.nodeAuthority()
	if authority, _, err := t.dir.authority(); err == nil {
		own = authority.Certificate()
	}
	t.own.Store(own)
}

// Identify checks a connection's certificate as things stand now, which may be long after the
// handshake. The peer has its name, if there is one, even after an error.
func (t *Trust) Identify(state *tls.ConnectionState) (peer Peer, err error) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return peer, errors.New("a client certificate is required")
	}
	peer.Name, err = certs.Identity(state.VerifiedChains[0][0])
	if err != nil {
		return peer, err
	}
	peer.Node = certs.IsNode(state.VerifiedChains[0][0])
	for _, peer.chain = range state.VerifiedChains {
		root := peer.chain[len(peer.chain)-1]
		err = t.Check(peer)
		if err == nil && !t.Trusts(root) {
			err = errors.New("this server no longer trusts your certificate's authority")
		}
		if err == nil {
			own := t.own.Load()
			peer.Own = own != nil && len(peer.chain) == 2 && bytes.Equal(own.RawSubjectPublicKeyInfo, root.RawSubjectPublicKeyInfo)
			break
		}
	}
	return peer, err
}

// Check says why a call that a peer has begun may not go on. A change of authorities is no reason,
// so that replacing them cuts nobody off in mid-stream.
func (t *Trust) Check(peer Peer) error {
	for i, cert := range peer.chain {
		subject := "your certificate"
		if i > 0 {
			subject = "an authority of your certificate"
		}
		if time.Now().After(cert.NotAfter) {
			return fmt.Errorf("%s expired at %s", subject, cert.NotAfter.Format(time.RFC3339))
		}
		refused := t.refused.Load()
		revokedElsewhere := refused != nil && (*refused)[ID(cert)]
		if revokedElsewhere || t.dir.revoked(cert) {
			return fmt.Errorf("%s was revoked", subject)
		}
	}
	return nil
}

// Key returns a text that is the same for peers with the same name and certificates, and so the same rights.
func (p Peer) Key() string {
	var key []byte
	for _, cert := range p.chain {
		key = append(key, cert.Signature...)
	}
	return fmt.Sprintf("%v %q %s", p.Own, p.Name, key)
}

// TrustsOwn reports whether jobd has an authority of its own, and accepts its certificates.
func (t *Trust) TrustsOwn() bool {
	own := t.own.Load()
	return own != nil && t.Trusts(own)
}
