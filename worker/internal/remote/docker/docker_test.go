package docker

import (
	"crypto/ed25519"
	"crypto/x509"
	"fmt"
	"math/big"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/pkg/authconfig"
)

func TestALogIsResumedAtAnyRecord(t *testing.T) {
	full := strings.Repeat("x", recordSize)
	for name, c := range map[string]struct {
		seconds []int64
		records []string
		want    string
	}{
		"a coarse clock":   {[]int64{1, 1, 1, 2, 2}, []string{"a\n", "a\n", "a\n", "b\n", "c"}, "a\na\na\nb\nc"},
		"a clock set back": {[]int64{5, 2, 2, 5, 6}, []string{"a\n", "b\n", "c\n", "d\n", "e\n"}, "a\nb\nc\nd\ne\n"},
		"an old engine":    {[]int64{1, 1, 2, 2, 3}, []string{full, "a", full, "", "b"}, full + "a\n" + full + "\nb"},
		"a new engine":     {[]int64{1, 1, 2, 2, 3}, []string{full, "a\n", full, "\n", "b"}, full + "a\n" + full + "\nb"},
	} {
		for cut := 2; cut <= len(c.records); cut++ {
			var place cursor
			for _, end := range []int{cut, 1, len(c.records)} {
				var since int64
				fmt.Sscanf(place.resume(), "%d.", &since)
				for i, record := range c.records[:end] {
					if c.seconds[i] >= since {
						fmt.Fprintf(&place, "%s %s", time.Unix(c.seconds[i], 0).Format(time.RFC3339Nano), record)
					}
				}
			}
			if got := string(place.pending); got != c.want || place.skip > 0 {
				t.Errorf("%s, cut at %d: got %q", name, cut, strings.ReplaceAll(got, full, "..."))
			}
		}
	}
}

func TestWhichCertificateNamesAnEngine(t *testing.T) {
	local := x509.Certificate{DNSNames: []string{"localhost"}}
	for i, c := range []struct {
		has     x509.Certificate
		host    string
		trusted bool
	}{
		{x509.Certificate{DNSNames: []string{"a.example"}}, "a.example", true},
		{x509.Certificate{DNSNames: []string{"a.example"}}, "192.0.2.1", false},
		{x509.Certificate{IPAddresses: []net.IP{{192, 0, 2, 1}}}, "192.0.2.1", true},
		{x509.Certificate{IPAddresses: []net.IP{{192, 0, 2, 2}}}, "192.0.2.1", false},
		{local, "192.0.2.1", true},
		{local, "a.example", false},
		{x509.Certificate{DNSNames: local.DNSNames, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, "192.0.2.1", false},
	} {
		public, private, _ := ed25519.GenerateKey(nil)
		c.has.SerialNumber, c.has.NotAfter = big.NewInt(1), time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(nil, &c.has, &c.has, public, private)
		if err != nil {
			t.Fatal(err)
		}
		chain, _ := x509.ParseCertificates(der)
		authorities := x509.NewCertPool()
		authorities.AddCert(chain[0])
		if err := verify(chain, authorities, c.host); (err == nil) != c.trusted {
			t.Errorf("%d: %v", i, err)
		}
	}
}

func TestALoginGoesOnlyToItsRegistry(t *testing.T) {
	config := []byte(`{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="}, "a.example:5000": {"username": "me", "password": "secret"}}}`)
	for domain, want := range map[string]string{"docker.io": "hub a:b", "a.example:5000": "me secret", "a.example": " ", "index.docker.io.example": " "} {
		header, err := login(config, domain)
		if got, _ := authconfig.Decode(header); err != nil || got.Username+" "+got.Password != want {
			t.Errorf("%s: got %+v, %v", domain, got, err)
		}
	}
	if _, err := login([]byte(`{"auths": "secret"}`), "a.example"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
