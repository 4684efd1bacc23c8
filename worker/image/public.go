package image

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
)

var errNotPublic = fmt.Errorf("%w: its registry, or a host that it refers to, has no public address; "+
	"an admin allows that registry with images", ErrDenied)

// errNeedsLogin takes the place of any other denial by a registry, in a pull that had no credentials to offer.
var errNeedsLogin = fmt.Errorf("%w: it does not exist, or is private; an admin lends you the server's logins for it with images", ErrDenied)

// notPublic has the networks that are not the internet's, besides those that package netip knows.
var notPublic = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"), // carriers' NAT, VPNs, and one cloud's metadata
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("64:ff9b:1::/48"),
	netip.MustParsePrefix("fec0::/10"),
}

// nat64 holds IPv4 addresses in its last four bytes.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

func isPublic(address netip.Addr) bool {
	address = address.WithZone("").Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	holdsIt := func(network netip.Prefix) bool { return network.Contains(address) }
	return address.IsGlobalUnicast() && !address.IsPrivate() && !slices.ContainsFunc(notPublic, holdsIt)
}

// publicTransport reaches only public addresses. It has connections of its own, so that none is used past the check.
type publicTransport struct {
	direct  *http.Transport
	proxied *http.Transport
}

// newPublicTransport takes the usual transport, for the requests that go through a proxy.
func newPublicTransport(proxied *http.Transport) *publicTransport {
	// This sees the very address that is being connected to, whatever DNS has said before and whoever has redirected there.
	dialer := &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		peer, err := netip.ParseAddrPort(address)
		if err != nil || !isPublic(peer.Addr()) {
			return errNotPublic
		}
		return nil
	}}
	direct := newTransport()
	direct.Proxy = nil
	direct.DialContext = dialer.DialContext
	return &publicTransport{direct: direct, proxied: proxied}
}

// RoundTrip resolves a name itself before it gives it to a proxy, which would reach any address.
func (t *publicTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	proxy, err := t.proxied.Proxy(request)
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return t.direct.RoundTrip(request)
	}
	addresses, err := net.DefaultResolver.LookupNetIP(request.Context(), "ip", request.URL.Hostname())
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(addresses, func(address netip.Addr) bool { return !isPublic(address) }) {
		return nil, errNotPublic
	}
	return t.proxied.RoundTrip(request)
}
