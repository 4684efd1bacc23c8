package cni

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/jobd/jobd/worker"
)

func configure(name, address string) {
	link := must(netlink.LinkByName(name))
	must(0, errors.Join(netlink.AddrAdd(link, must(netlink.ParseAddr(address))), netlink.LinkSetUp(link)))
}

// connect returns the address that a connection between two namespaces seems to come from.
func connect(from, to namespace, address string, patience time.Duration) (source string, err error) {
	var listener net.Listener
	to.do(func() { listener = must(net.Listen("tcp", address+":0")) })
	defer listener.Close()
	var out net.Conn
	if from.do(func() { out, err = net.DialTimeout("tcp", listener.Addr().String(), patience) }); err != nil {
		return "", err
	}
	defer out.Close()
	in := must(listener.Accept())
	defer in.Close()
	return in.RemoteAddr().(*net.TCPAddr).IP.String(), nil
}

func TestJobsReachTheOutsideAndNotEachOther(t *testing.T) {
	h := newHost(t, Config{})
	a, b, outside, home := newNamespace(t), newNamespace(t), newNamespace(t), namespace{must(os.Open("/proc/self/ns/net"))}
	defer home.Close()
	uplink := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "uplink"}, PeerName: "far", PeerNamespace: netlink.NsFd(outside.Fd())}
	must(0, netlink.LinkAdd(uplink))
	defer netlink.LinkDel(uplink)
	configure("uplink", "192.0.2.1/24")
	outside.do(func() { configure("far", "192.0.2.2/24") })

	if got := fmt.Sprint(must(h.Attach(t.Context(), first, a.path())).Addresses, must(h.Attach(t.Context(), second, b.path())).Addresses); got != "[10.89.64.2] [10.89.64.3]" {
		t.Fatalf("they got %s", got)
	}
	if got := must(h.Attached()); !slices.Equal(got, []worker.ID{second, first}) {
		t.Errorf("%v are attached", got)
	}
	if _, err := h.Attach(t.Context(), first, newNamespace(t).path()); err == nil {
		t.Error("one id was attached twice")
	}
	if source, err := connect(home, a, "10.89.64.2", time.Minute); source != "10.89.64.1" {
		t.Errorf("from the host: %s, %v", source, err)
	}
	if _, err := connect(a, b, "10.89.64.3", 200*time.Millisecond); err == nil {
		t.Error("one job reached another")
	}
	must(0, h.Detach(t.Context(), first))
	// It has no route back to the bridge, so this takes NAT, which the first's end must not have touched.
	if source, err := connect(b, outside, "192.0.2.2", time.Minute); source != "192.0.2.1" {
		t.Errorf("to the outside: %s, %v", source, err)
	}
	must(0, h.Detach(t.Context(), second))
}

func TestDetachLeavesNothing(t *testing.T) {
	for name, meanwhile := range map[string]func(*host, namespace){
		"the namespace lives":   func(*host, namespace) {},
		"the namespace is gone": func(_ *host, n namespace) { n.Close() },
		"the address was taken off, as by runsc": func(_ *host, n namespace) {
			n.do(func() {
				must(0, netlink.AddrDel(must(netlink.LinkByName("eth0")), must(netlink.ParseAddr("10.89.64.2/20"))))
			})
		},
		"the settings have changed": func(h *host, _ namespace) {
			h.Bridge = must(New(Config{Dir: h.config.Dir, Interface: "other", Subnet: netip.MustParsePrefix("10.1.0.0/24"), PluginDirs: []string{"/none"}}))
		},
		"the rules were flushed": func(*host, namespace) { must(exec.Command("iptables", "-t", "nat", "-F").Output()) },
	} {
		t.Run(name, func(t *testing.T) {
			h, n := newHost(t, Config{}), newNamespace(t)
			must(h.Attach(t.Context(), first, n.path()))
			for _, want := range []string{"veth", "MASQUERADE", "addresses/jobd/10.89.64.2", "attached/first.1", "/var/lib/cni/results/"} {
				if traces := h.traces(); !strings.Contains(fmt.Sprint(traces), want) {
					t.Errorf("%q is not among %q", want, traces)
				}
			}
			meanwhile(&h, n)
			must(0, errors.Join(h.Detach(t.Context(), first), h.Detach(t.Context(), first)))
		})
	}
}

func TestDetachAfterACrashInAttach(t *testing.T) {
	h, n := newHost(t, Config{}), newNamespace(t)
	dirs := h.Bridge.(*bridge).config.PluginDirs
	killer := writeFile(t, "bridge", fmt.Sprintf("#!/bin/sh\n%s || exit\n[ $CNI_COMMAND = DEL ] || kill -KILL $PPID\n", must(invoke.FindInPath("bridge", dirs))))
	victim := exec.Command("/proc/self/exe", append([]string{h.config.Dir, filepath.Dir(killer)}, dirs...)...)
	victim.Env, victim.ExtraFiles = append(os.Environ(), role+"=victim"), []*os.File{n.File}
	if output, err := victim.CombinedOutput(); fmt.Sprint(err) != "signal: killed" || !strings.Contains(fmt.Sprint(h.traces()), "MASQUERADE") {
		t.Fatalf("got %v, %s, with %q", err, output, h.traces())
	}
	for _, id := range must(h.Attached()) {
		must(0, h.Detach(t.Context(), id))
	}
}

func TestManyAtOnce(t *testing.T) {
	h := newHost(t, Config{})
	var all sync.WaitGroup
	for i := range 6 {
		n, id := newNamespace(t), worker.ID{Job: "job", Attempt: i + 1}
		all.Go(func() {
			_, err := h.Attach(t.Context(), id, n.path())
			if err := errors.Join(err, n.Close(), h.Detach(t.Context(), id)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func TestAFullSubnet(t *testing.T) {
	h := newHost(t, Config{Subnet: netip.MustParsePrefix("10.2.0.0/30")})
	must(h.Attach(t.Context(), first, newNamespace(t).path()))
	if _, err := h.Attach(t.Context(), second, newNamespace(t).path()); !strings.Contains(fmt.Sprint(err), "no IP addresses available") {
		t.Errorf("got %v", err)
	}
	must(0, errors.Join(h.Detach(t.Context(), second), h.Detach(t.Context(), first)))
	must(h.Attach(t.Context(), second, newNamespace(t).path()))
	must(0, h.Detach(t.Context(), second))
}

func TestClashesAreRefused(t *testing.T) {
	h, rival := newHost(t, Config{}), newHost(t, Config{})
	must(h.Attach(t.Context(), first, newNamespace(t).path()))
	if _, err := rival.Attach(t.Context(), first, newNamespace(t).path()); !strings.Contains(fmt.Sprint(err), "still has jobs of another server") {
		t.Errorf("got %v", err)
	}
	must(0, errors.Join(rival.Detach(t.Context(), first), h.Detach(t.Context(), first)))

	theirs := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "theirs"}}
	must(0, netlink.LinkAdd(theirs))
	defer netlink.LinkDel(theirs)
	configure("theirs", "10.89.0.1/16")
	if _, err := rival.Attach(t.Context(), first, newNamespace(t).path()); !strings.Contains(fmt.Sprint(err), "interface theirs clashes") {
		t.Errorf("got %v", err)
	}
}

func ownNetwork(t *testing.T, plugin string) Config {
	return Config{ConfigFile: writeFile(t, "own.conflist", `{"cniVersion": "1.0.0", "name": "own", "plugins": [{`+plugin+`}]}`)}
}

func TestANetworkOfOnesOwn(t *testing.T) {
	h := newHost(t, ownNetwork(t, `"type": "bridge", "bridge": "own0", "ipMasq": true, "dns": {"nameservers": ["10.3.0.53"], "search": ["a.test"]},
		"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.3.0.0/24"}], [{"subnet": "fd00:3::/64"}]]}`))
	got := must(h.Attach(t.Context(), first, newNamespace(t).path()))
	if len(got.Addresses) != 2 || got.Addresses[0].String() != "10.3.0.2" || got.Resolver != "nameserver 10.3.0.53\nsearch a.test\n" {
		t.Errorf("got %+v", got)
	}
	must(0, h.Detach(t.Context(), first))
}

func TestANetworkThatItsPluginRejects(t *testing.T) {
	h := newHost(t, ownNetwork(t, `"type": "bridge", "bridge": "own0", "ipam": {"type": "host-local", "subnet": "nowhere"}`))
	if _, err := h.Attach(t.Context(), first, newNamespace(t).path()); !strings.Contains(fmt.Sprint(err), "nowhere") {
		t.Errorf("got %v", err)
	}
	must(0, h.Detach(t.Context(), first))
}

func TestMistakesAreNamed(t *testing.T) {
	subnet := netip.MustParsePrefix
	for want, config := range map[string]Config{
		"/30 or larger":                 {Subnet: subnet("10.0.0.0/31")},
		"unicast IPv4":                  {Subnet: subnet("fd00::/16")},
		"as 10.0.0.0/24 does":           {Subnet: subnet("10.0.0.1/24")},
		`cannot be called "a/b"`:        {Interface: "a/b"},
		"only to the built-in network":  {ConfigFile: "own.conflist", Subnet: subnet("10.0.0.0/24")},
		"no such file":                  {ConfigFile: "/none.conflist"},
		"not a usable CNI":              {ConfigFile: writeFile(t, "a.conf", `{"cniVersion": "1.0.0", "name": "own", "type": "bridge"}`)},
		`ipMasqBackend is "nftables"`:   ownNetwork(t, `"type": "bridge", "ipMasq": true, "ipMasqBackend": "nftables"`),
		`plugin "bridge" is not in /no`: {PluginDirs: []string{"/no"}},
	} {
		config.Dir = t.TempDir()
		b, err := New(config)
		if err == nil {
			err = b.Check()
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestResolver(t *testing.T) {
	stub := writeFile(t, "stub", "# local\nnameserver 127.0.0.53\nsearch stub.test\n")
	behind := writeFile(t, "behind", "nameserver ::1\nnameserver fe80::1%eth0\n; old\nnameserver\t192.0.2.53\r\nsearch a.test\n")
	if got := resolver(types.DNS{Options: []string{"ndots:2"}}, "/none", stub, behind); got != "nameserver 192.0.2.53\nsearch a.test\noptions ndots:2\n" {
		t.Errorf("got %q", got)
	}
	if got := resolver(types.DNS{}, stub); got != "" {
		t.Errorf("got %q", got)
	}
}
