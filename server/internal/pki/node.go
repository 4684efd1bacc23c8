package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobd/jobd/certs"
)

// IssueNode makes the bundle of a cluster's node.
func (d Dir) IssueNode(hosts []string, lifetime time.Duration) (certs.Bundle, error) {
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	return d.issue(func(a *certs.Authority) (certs.Pair, error) { return a.IssueNode(hosts, lifetime) })
}

// EnsureNode turns the server's certificate into a node's, if it is not one and the authority is here.
func (d Dir) EnsureNode() error {
	current, err := certs.ReadFile(d.ServerFiles().Cert)
	if err != nil || certs.IsNode(current[0]) || !d.hasKey() {
		return err
	}
	bundle, err := d.IssueNode(Hosts(current[0]), Lifetime)
	if err != nil {
		return err
	}
	return d.Install("server", bundle.Pair)
}

// nodeAuthority returns the authority that issued this node's certificate, if a jobd made it. All nodes count it as their own.
func (t *Trust) nodeAuthority() *x509.Certificate {
	for _, root := range t.Authorities() {
		own := t.Certificate()
		if certs.IsNode(own) && strings.HasPrefix(root.Subject.CommonName, "jobd CA ") && own.CheckSignatureFrom(root) == nil {
			return root
		}
	}
	return nil
}

// NodeConfig returns a configuration for calling other nodes. It checks that the other side is a node,
// and not its host's name, since nodes go by the addresses in the database.
func (t *Trust) NodeConfig() *tls.Config {
	current := func() *tls.Config {
		config, _ := t.ServerConfig().GetConfigForClient(nil) // it has no error
		return config
	}
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		InsecureSkipVerify:   true, // VerifyConnection replaces the usual check
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &current().Certificates[0], nil },
		VerifyConnection: func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: current().ClientCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			chains, err := state.PeerCertificates[0].Verify(options)
			switch {
			case err != nil:
				return fmt.Errorf("its certificate is not from this node's authority: %w", err)
			case !certs.IsNode(chains[0][0]):
				return errors.New("its certificate is not a node's")
			case t.Check(Peer{chain: chains[0]}) != nil:
				return errors.New("its certificate was revoked")
			}
			return nil
		},
	}
}

// RevokedIDs returns the [ID] of each certificate that was revoked here.
func (d Dir) RevokedIDs() (ids []string) {
	for _, name := range d.recordFiles(revokedDir) {
		ids = append(ids, strings.TrimSuffix(name, ".crt"))
	}
	return ids
}

// Refuse sets the certificates that other nodes have revoked, by [ID].
func (t *Trust) Refuse(ids []string) {
	refused := map[string]bool{}
	for _, id := range ids {
		refused[id] = true
	}
	t.refused.Store(&refused)
}
