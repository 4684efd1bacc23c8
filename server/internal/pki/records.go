package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"

	"github.com/jobd/jobd/certs"
)

// These directories hold a copy of each certificate, as ID.crt.
const (
	issuedDir  = "issued"
	revokedDir = "revoked"
)

// Record is a certificate that was issued or revoked here.
type Record struct {
	*x509.Certificate
	Revoked bool
}

// ID names a certificate by what was signed. A hash of the whole would not do, since anyone can
// turn an ECDSA signature into another valid one. An authority goes by its key, since each
// certificate for that key vouches for all that it signed. A renewal goes by the first of its line.
func ID(cert *x509.Certificate) string {
	first := renewedFrom(cert)
	if first != "" && !cert.IsCA {
		return first
	}
	sum := sha256.Sum256(cert.RawTBSCertificate)
	if cert.IsCA {
		sum = sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	}
	return hex.EncodeToString(sum[:])
}

// Serves reports whether the certificate is a server's, and no user's.
func (r Record) Serves() bool {
	return slices.Equal(r.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}) || certs.IsNode(r.Certificate)
}

// Name returns the user that the certificate stands for, or nothing.
func (r Record) Name() string {
	name, err := certs.Identity(r.Certificate)
	if err == nil && !r.Serves() {
		return name
	}
	return ""
}

// Hosts returns the names and addresses under which a certificate serves.
func Hosts(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

func (d Dir) recordPath(kind string, cert *x509.Certificate) string {
	return filepath.Join(string(d), kind, ID(cert)+".crt")
}

func (d Dir) record(kind string, cert *x509.Certificate) error {
	if err := os.MkdirAll(d.path(kind), 0o700); err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(d.recordPath(kind, cert), Encode(cert), 0o644); err != nil {
		return err
	}
	return errors.Join(syncDir(d.path(kind)), syncDir(string(d)))
}

// Encode returns a certificate in PEM.
func Encode(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Revoke has the server refuse a certificate, and any that it signed, whoever issued it.
func (d Dir) Revoke(cert *x509.Certificate) error {
	if _, err := os.Stat(filepath.Dir(string(d))); err != nil { // a mistyped state directory must not pass for success
		return err
	}
	return d.record(revokedDir, cert)
}

// revoked reports whether a certificate was revoked here. If that cannot be checked, it counts as revoked.
func (d Dir) revoked(cert *x509.Certificate) bool {
	_, err := os.Lstat(d.recordPath(revokedDir, cert))
	return !errors.Is(err, fs.ErrNotExist)
}

func (d Dir) recordFiles(kind string) []string {
	names, _ := fs.Glob(os.DirFS(d.path(kind)), "*.crt") // the pattern is sound
	return names
}

// List returns the records, oldest first. Its error names those that cannot be read.
func (d Dir) List() (records []Record, failure error) {
	if _, err := os.Stat(string(d)); err != nil {
		return nil, err
	}
	for _, kind := range []string{issuedDir, revokedDir} {
		for _, name := range d.recordFiles(kind) {
			found, err := certs.ReadFile(filepath.Join(d.path(kind), name))
			failure = errors.Join(failure, err)
			// A certificate that was issued and then revoked has two files, and is listed once.
			revoked := kind == revokedDir
			if err == nil && d.revoked(found[0]) == revoked {
				records = append(records, Record{Certificate: found[0], Revoked: revoked})
			}
		}
	}
	slices.SortStableFunc(records, func(a, b Record) int { return a.NotBefore.Compare(b.NotBefore) })
	return records, failure
}
