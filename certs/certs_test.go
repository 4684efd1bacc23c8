package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestNeitherSideCanPoseAsTheOther(t *testing.T) {
	root := must(NewAuthority(time.Hour))
	authority, roots := must(LoadAuthority(root)), x509.NewCertPool()
	roots.AppendCertsFromPEM(root.Cert)
	pairs := map[x509.ExtKeyUsage]Pair{
		x509.ExtKeyUsageClientAuth: must(authority.IssueClient("localhost", time.Hour)),
		x509.ExtKeyUsageServerAuth: must(authority.IssueServer([]string{"localhost"}, time.Hour)),
	}
	for issuedFor, pair := range pairs {
		for usedFor := range pairs {
			_, err := must(tls.X509KeyPair(pair.Cert, pair.Key)).Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{usedFor}})
			invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
			if usedFor == issuedFor && err != nil || usedFor != issuedFor && invalid.Reason != x509.IncompatibleUsage {
				t.Errorf("issued for %v, used for %v: %v", issuedFor, usedFor, err)
			}
		}
		if _, err := LoadAuthority(pair); err == nil {
			t.Errorf("a pair for %v passed as an authority", issuedFor)
		}
	}
}

func TestABundleSurvivesWindows(t *testing.T) {
	root := must(NewAuthority(time.Hour))
	saved := Bundle{Pair: must(must(LoadAuthority(root)).IssueClient("alice", time.Hour)), CA: root.Cert, Address: "example.com:1"}
	files := Files{Dir: t.TempDir()}
	must(0, saved.Save(files.Dir))
	if loaded := must(files.Load()); !reflect.DeepEqual(loaded, saved) {
		t.Errorf("loaded %+v", loaded)
	}
	for _, entry := range must(os.ReadDir(files.Dir)) {
		path := files.Dir + "/" + entry.Name()
		must(0, os.WriteFile(path, append([]byte("\ufeff"), bytes.ReplaceAll(must(os.ReadFile(path)), []byte("\n"), []byte("\r\n\r\n"))...), 0))
	}
	loaded := must(files.Load())
	if _, err := loaded.ClientConfig(); err != nil || loaded.Address != saved.Address {
		t.Errorf("%v; address %q", err, loaded.Address)
	}
}

func TestNamesThatCouldMislead(t *testing.T) {
	for _, name := range []string{"", "admin ", "a\nb", "a\x00", "admin\u200b", "\xff", strings.Repeat("x", 257)} {
		if CheckName(name) == nil {
			t.Errorf("%q passed", name)
		}
	}
	must(0, CheckName("Zoë O'Neil <zoe@example.com>"))
}
