package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The files of a bundle's directory. The last is optional.
const (
	caName      = "ca.crt"
	certName    = "client.crt"
	keyName     = "client.key"
	addressName = "address"
)

// Bundle is what one side of a connection needs.
type Bundle struct {
	Pair
	// CA holds, in PEM, the authorities that the other side's certificate may come from.
	CA []byte
	// Address is the server's HOST:PORT, if the bundle is a client's and says so. Those of a cluster's
	// nodes are separated by commas or white space.
	Address string
}

// SplitAddresses returns each HOST:PORT in a [Bundle.Address]. There must be one.
func SplitAddresses(list string) ([]string, error) {
	addresses := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(addresses) == 0 {
		return nil, errors.New("there is none")
	}
	for _, address := range addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

// Files says where a bundle is.
type Files struct {
	// Dir is a directory of ca.crt, client.crt, client.key and perhaps address.
	Dir string
	// Each of these that is set is used in place of the file in Dir.
	CA, Cert, Key string
}

// Load reads a bundle.
func (f Files) Load() (b Bundle, err error) {
	files := []struct {
		path, name string
		into       *[]byte
	}{
		{f.Cert, certName, &b.Cert},
		{f.Key, keyName, &b.Key},
		{f.CA, caName, &b.CA},
	}
	for _, file := range files {
		*file.into, err = readText(cmp.Or(file.path, filepath.Join(f.Dir, file.name)))
		if err != nil {
			return Bundle{}, err
		}
	}
	if f.Dir != "" {
		address, err := readText(filepath.Join(f.Dir, addressName))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Bundle{}, err
		}
		b.Address = strings.TrimSpace(string(address))
	}
	return b, nil
}

// readText returns a file as UTF-8, without any byte-order mark.
func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return data, err
}

// Save writes a client's bundle into dir, which it makes if need be.
func (b Bundle) Save(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(
		writeFile(filepath.Join(dir, caName), b.CA, 0o644),
		writeFile(filepath.Join(dir, addressName), []byte(b.Address+"\n"), 0o644),
		b.Pair.Save(filepath.Join(dir, certName), filepath.Join(dir, keyName)),
	)
}

// Save writes a pair durably. The key goes first, and only its owner may read it.
func (p Pair) Save(certPath, keyPath string) error {
	if err := writeFile(keyPath, p.Key, 0o600); err != nil {
		return err
	}
	return writeFile(certPath, p.Cert, 0o644)
}

// writeFile replaces a file in one step, unless it already has the data.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	old, err := os.ReadFile(path)
	if err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := atomicwriter.WriteFile(path, data, mode); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	_ = dir.Sync() // makes the rename last, where the system can
	return nil
}

func (b Bundle) parse() (tls.Certificate, *x509.CertPool, error) {
	own, err := tls.X509KeyPair(b.Cert, b.Key)
	if err != nil {
		return own, nil, fmt.Errorf("the certificate and its key: %w", err)
	}
	roots, err := Parse(b.CA)
	if err != nil {
		return own, nil, fmt.Errorf("the CA file: %w", err)
	}
	trusted := x509.NewCertPool()
	for _, root := range roots {
		trusted.AddCert(root)
	}
	return own, trusted, nil
}

// Parse returns the certificates in a PEM text. There must be one, and none may be damaged.
func Parse(text []byte) (all []*x509.Certificate, _ error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			cert, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, err
			}
			all = append(all, cert)
		}
	}
	switch {
	case len(all) < bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----")): // pem.Decode skips those
		return nil, errors.New("one of its certificates is cut short or damaged")
	case len(all) == 0:
		return nil, errors.New("it holds no certificate in PEM")
	}
	return all, nil
}

// ReadFile returns the certificates in a PEM file.
func ReadFile(path string) ([]*x509.Certificate, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	all, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

// ServerConfig returns a TLS 1.3 configuration that requires a client certificate.
func (b Bundle) ServerConfig() (*tls.Config, error) {
	own, trusted, err := b.parse()
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{own},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    trusted,
	}, nil
}

// ClientConfig returns a TLS 1.3 configuration that trusts only the bundle's authorities.
func (b Bundle) ClientConfig() (*tls.Config, error) {
	own, trusted, err := b.parse()
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		RootCAs:    trusted,
		// It is sent even if the server names other authorities, so that the refusal says why.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil },
	}, nil
}
