package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Reloader holds a server's bundle, and can replace it while the server runs.
type Reloader struct {
	files   Files
	current atomic.Pointer[loaded]
}

// loaded is one reading of the server's certificate, key and authorities.
type loaded struct {
	config *tls.Config
	roots  []*x509.Certificate
}

// NewReloader reads a server's bundle.
func NewReloader(files Files) (*Reloader, error) {
	r := &Reloader{files: files}
	return r, r.Reload()
}

// Reload reads the files again. After an error, what was in force stays so.
func (r *Reloader) Reload() error {
	bundle, err := r.files.Load()
	if err != nil {
		return err
	}
	next := &loaded{}
	next.config, err = bundle.ServerConfig()
	if err != nil {
		return err
	}
	next.roots, err = Parse(bundle.CA)
	if err != nil {
		return fmt.Errorf("the CA file: %w", err)
	}
	if _, err := Parse(bundle.Cert); err != nil {
		return fmt.Errorf("the server's certificate file: %w", err)
	}
	own := next.config.Certificates[0].Leaf
	switch {
	case time.Now().After(own.NotAfter):
		return fmt.Errorf("the server's certificate expired on %s", own.NotAfter.Format(time.DateOnly))
	case time.Now().Before(own.NotBefore):
		return fmt.Errorf("the server's certificate is not valid until %s", own.NotBefore.Format(time.RFC3339))
	case len(own.ExtKeyUsage) > 0 && !slices.Contains(own.ExtKeyUsage, x509.ExtKeyUsageServerAuth) && !slices.Contains(own.ExtKeyUsage, x509.ExtKeyUsageAny):
		return errors.New("the server's certificate is not marked for a server's use")
	}
	next.config.NextProtos = []string{"h2", "http/1.1"}
	r.current.Store(next)
	return nil
}

// ServerConfig returns a configuration that gives each new connection the bundle then in force.
func (r *Reloader) ServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return r.current.Load().config, nil },
	}
}

// Certificate returns the server's own certificate.
func (r *Reloader) Certificate() *x509.Certificate {
	return r.current.Load().config.Certificates[0].Leaf
}

// Authorities returns those of the CA file.
func (r *Reloader) Authorities() []*x509.Certificate { return slices.Clone(r.current.Load().roots) }

// Trusts reports whether an authority is in the CA file now. A connection can outlast that.
func (r *Reloader) Trusts(root *x509.Certificate) bool {
	return slices.ContainsFunc(r.current.Load().roots, root.Equal)
}
