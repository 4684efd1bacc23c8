package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/jobd/jobd/certs"
)

// These mark a certificate, as its subject's organizational unit. They are in certificates, so they must not change.
const (
	// renewalMark is on one that its holder has renewed. Its subject's serial number is then the [ID] of the first of its line.
	renewalMark = "jobd renewal"
	// finalMark is on one that its holder may not renew.
	finalMark = "jobd final"
)

var (
	// ErrNotRenewable is the error for a certificate that its holder cannot renew. Its text is fit for them.
	ErrNotRenewable = errors.New("the certificate cannot be renewed")
	// ErrNoAuthority is the [ErrNotRenewable] of a server that cannot sign.
	ErrNoAuthority = fmt.Errorf("%w: no server that is running has the authority's key; ask an admin for jobd certs renew", ErrNotRenewable)
)

var idSyntax = regexp.MustCompile(`^[0-9a-f]{64}$`)

// renewedFrom returns the ID of the first certificate in a renewal's line, or nothing for any other.
func renewedFrom(cert *x509.Certificate) string {
	if slices.Contains(cert.Subject.OrganizationalUnit, renewalMark) && idSyntax.MatchString(cert.Subject.SerialNumber) {
		return cert.Subject.SerialNumber
	}
	return ""
}

// Certificate returns the certificate that the peer has shown.
func (p Peer) Certificate() *x509.Certificate { return p.chain[0] }

// Renew signs the key of a user's certificate again, for as long as that was issued for.
// The renewal shares the old one's [ID], so nobody can escape a revocation by renewing first.
func (t *Trust) Renew(old *x509.Certificate, user string) (*x509.Certificate, error) {
	if !t.dir.hasKey() {
		return nil, ErrNoAuthority
	}
	authority, _, err := t.dir.authority()
	if err != nil {
		return nil, err
	}
	if err := t.checkRenewable(old, user, authority.Certificate()); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotRenewable, err)
	}
	subject := pkix.Name{CommonName: user, OrganizationalUnit: []string{renewalMark}, SerialNumber: ID(old)}
	text, err := authority.Reissue(old, subject, old.NotAfter.Sub(old.NotBefore)-certs.ClockSkew)
	if err != nil {
		return nil, err
	}
	renewed, err := certs.Parse(text)
	if err != nil {
		return nil, err
	}
	return renewed[0], t.dir.record(issuedDir, renewed[0])
}

func (t *Trust) checkRenewable(cert *x509.Certificate, user string, authority *x509.Certificate) error {
	switch {
	case cert.CheckSignatureFrom(authority) != nil:
		return errors.New("it is from another authority, so ask whoever issued it")
	case cert.IsCA || (Record{Certificate: cert}).Name() != user:
		return errors.New("it is not yours")
	case slices.Contains(cert.Subject.OrganizationalUnit, finalMark):
		return errors.New("it was issued with --no-renew; ask an admin for a new one")
	}
	return t.Check(Peer{chain: []*x509.Certificate{cert, authority}})
}

// IssueFinal is [Dir.Issue] for a certificate that its holder may not renew.
func (d Dir) IssueFinal(name string, lifetime time.Duration) (certs.Bundle, error) {
	return d.issue(func(a *certs.Authority) (certs.Pair, error) {
		pair, err := a.IssueClient(name, lifetime)
		if err != nil {
			return pair, err
		}
		plain, err := certs.Parse(pair.Cert)
		if err != nil {
			return pair, err
		}
		subject := pkix.Name{CommonName: name, OrganizationalUnit: []string{finalMark}}
		pair.Cert, err = a.Reissue(plain[0], subject, lifetime)
		return pair, err
	})
}
