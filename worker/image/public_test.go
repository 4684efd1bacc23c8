package image

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/jobd/jobd/e2e/testenv"
)

func TestWhichAddressesArePublic(t *testing.T) {
	for want, addresses := range map[bool][]string{
		true: {"203.0.113.7", "2001:db8::1", "::ffff:203.0.113.7", "64:ff9b::cb00:7107"},
		false: {
			"127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.100.1.1", "224.0.0.1", "255.255.255.255",
			"::", "::1", "fe80::1%eth0", "fd00::1", "::ffff:10.1.2.3", "64:ff9b::a01:203",
		},
	} {
		for _, address := range addresses {
			if isPublic(netip.MustParseAddr(address)) != want {
				t.Errorf("%s: want %v", address, want)
			}
		}
	}
}

// publicServer is a registry at an address that counts as public, on the loopback of the tests' own network namespace.
func publicServer(t *testing.T) *server {
	testenv.NeedRoot(t)
	lo, address := must(netlink.LinkByName("lo")), must(netlink.ParseAddr("203.0.113.7/32"))
	must(0, netlink.AddrAdd(lo, address))
	t.Cleanup(func() { netlink.AddrDel(lo, address) })
	return startServer(t, func(s *httptest.Server) {
		s.Listener.Close()
		s.Listener = must(net.Listen("tcp", "203.0.113.7:0"))
		s.Start()
	})
}

func TestAPublicPullStaysOnPublicAddresses(t *testing.T) {
	public, inner := publicServer(t), newServer(t)
	_, port, _ := net.SplitHostPort(inner.host)
	byName := "localhost:" + port
	s := open(t, Config{Insecure: []string{public.host, inner.host, byName}})
	get(t, s, public.push("app:1", saying("public")).Public()).Close()

	private := inner.push("app:1", saying("private"))
	refused(t, s, private.Public(), ErrDenied, "no public address")
	refused(t, s, must(Parse(byName+"/app:1")).Public(), ErrDenied, "no public address")
	for _, target := range []string{inner.host, byName} {
		public.handle("/manifests/moved", func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "http://"+target+"/v2/app/manifests/1", http.StatusTemporaryRedirect)
		})
		if _, err := s.Get(t.Context(), public.ref("app:moved").Public(), Options{}); err == nil {
			t.Errorf("it followed a redirect to %s", target)
		}
	}
	if requests := inner.requests.Load(); requests != 0 {
		t.Errorf("the private registry got %d requests", requests)
	}

	get(t, s, private).Close()
	refused(t, s, private.Public(), ErrDenied, "no public address") // though the cache has it now
}

func TestAPublicPullHasNoLogin(t *testing.T) {
	r := publicServer(t)
	ref := r.push("app:1", saying("for members"))
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	must(0, os.WriteFile(dir+"/config.json", fmt.Appendf(nil, `{"auths": {%q: {"username": "server", "password": "its own"}}}`, r.host), 0o600))
	r.intercept(func(w http.ResponseWriter, request *http.Request) bool {
		_, password, _ := request.BasicAuth()
		if password != "its own" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		return password != "its own"
	})
	s := open(t, Config{Insecure: []string{r.host}})
	refused(t, s, ref.Public(), ErrDenied, "an admin lends you the server's logins")
	lease := get(t, s, ref)
	defer lease.Close()
	for _, cached := range []Reference{ref, r.ref("app@" + lease.Digest)} {
		refused(t, s, cached.Public(), ErrDenied, "an admin lends you the server's logins")
	}
}
