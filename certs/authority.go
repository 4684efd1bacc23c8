// Package certs makes and loads the certificates by which jobd and its clients know each other.
package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"
)

// ClockSkew is how long before its issue a certificate is valid, so that it works on a machine whose clock is behind.
const ClockSkew = time.Hour

// Pair is a certificate, or a chain that begins with it, and its private key, both in PEM.
type Pair struct {
	Cert, Key []byte
}

// Authority issues certificates. Its keys are P-256, which is quick and which browsers accept.
type Authority struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// NewAuthority makes the pair of a new root authority.
func NewAuthority(lifetime time.Duration) (Pair, error) {
	return new(Authority).issue(lifetime, &x509.Certificate{
		// Browsers and TLS libraries confuse authorities that share a name.
		Subject:               pkix.Name{CommonName: "jobd CA " + rand.Text()[:8]},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	})
}

// LoadAuthority opens an authority's pair.
func LoadAuthority(pair Pair) (*Authority, error) {
	loaded, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		return nil, err
	}
	key, signs := loaded.PrivateKey.(crypto.Signer)
	if !signs || !loaded.Leaf.IsCA {
		return nil, errors.New("the certificate is not an authority's")
	}
	return &Authority{cert: loaded.Leaf, key: key}, nil
}

// Certificate returns the authority's own certificate.
func (a *Authority) Certificate() *x509.Certificate { return a.cert }

// IssueClient makes a pair that identifies a user, and that cannot serve.
func (a *Authority) IssueClient(name string, lifetime time.Duration) (Pair, error) {
	if err := CheckName(name); err != nil {
		return Pair{}, err
	}
	return a.issue(lifetime, &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Reissue signs the key of a user's certificate again, under another subject. It returns the new certificate in PEM.
func (a *Authority) Reissue(old *x509.Certificate, subject pkix.Name, lifetime time.Duration) ([]byte, error) {
	return a.sign(lifetime, &x509.Certificate{
		Subject:     subject,
		KeyUsage:    old.KeyUsage,
		ExtKeyUsage: old.ExtKeyUsage,
	}, old.PublicKey)
}

// IssueServer makes a pair that serves under the given names and addresses, and is no user's.
func (a *Authority) IssueServer(hosts []string, lifetime time.Duration) (Pair, error) {
	return a.issue(lifetime, serverTemplate(hosts))
}

// IssueNode is IssueServer for a node of a cluster, which also calls the other nodes with it.
func (a *Authority) IssueNode(hosts []string, lifetime time.Duration) (Pair, error) {
	template := serverTemplate(hosts)
	template.URIs = []*url.URL{&nodeURI}
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	return a.issue(lifetime, template)
}

// serverTemplate returns the template of a server's certificate, for some host names and IP addresses.
func serverTemplate(hosts []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "jobd server"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		ip := net.ParseIP(host)
		if ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// issue signs template for a new key. The zero Authority signs it with that key.
func (a *Authority) issue(lifetime time.Duration, template *x509.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if a.cert == nil {
		a = &Authority{cert: template, key: key}
	}
	cert, err := a.sign(lifetime, template, key.Public())
	if err != nil {
		return Pair{}, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return Pair{Cert: cert, Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})}, err
}

func (a *Authority) sign(lifetime time.Duration, template *x509.Certificate, key crypto.PublicKey) ([]byte, error) {
	now := time.Now()
	template.NotBefore = now.Add(-ClockSkew)
	template.NotAfter = now.Add(lifetime)
	cert, err := x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %q: %w", template.Subject.CommonName, err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), nil
}
