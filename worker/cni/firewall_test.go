package cni

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

func TestParseOpening(t *testing.T) {
	for text, want := range map[string]string{
		"host": "{invalid Prefix 0}", " HOST:5432 ": "{invalid Prefix 5432}", "10.1.2.3": "{10.1.2.3/32 0}", "10.1.2.3/8:80": "{10.0.0.0/8 80}",
		"fd00::1": "{fd00::1/128 0}", "[fd00::1]:53": "{fd00::1/128 53}",
		"": "", "db": "", "host:0": "", "host:65536": "", "10.0.0.1 -j ACCEPT": "", "fe80::1%eth0": "",
	} {
		got, err := ParseOpening(text)
		if (err != nil) != (want == "") || err == nil && fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestJobsReachOnlyWhatIsOpenedOfTheHost(t *testing.T) {
	servers := hostResolvers
	defer func() { hostResolvers = servers }()
	hostResolvers = []string{writeFile(t, "resolv.conf", "nameserver 192.0.2.1\n")}
	h := newHost(t, Config{Openings: []Opening{must(ParseOpening("host:5432")), must(ParseOpening("192.0.2.1:8000"))}})
	uplink := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "uplink"}, PeerName: "far", PeerNamespace: netlink.NsFd(newNamespace(t).Fd())}
	must(0, netlink.LinkAdd(uplink))
	defer netlink.LinkDel(uplink)
	configure("uplink", "192.0.2.1/24")
	for _, port := range []string{":22", ":53", ":5432", ":8000"} {
		defer must(net.Listen("tcp4", port)).Close()
	}

	job := newNamespace(t)
	must(h.Attach(t.Context(), first, job.path()))
	defer h.Detach(t.Context(), first)
	for address, want := range map[string]bool{
		"10.89.64.1:22": false, "192.0.2.1:22": false, "10.89.64.1:53": false, "10.89.64.1:8000": false,
		"192.0.2.1:53": true, "10.89.64.1:5432": true, "192.0.2.1:5432": true, "192.0.2.1:8000": true,
	} {
		job.do(func() {
			conn, err := net.DialTimeout("tcp", address, time.Minute)
			if err == nil {
				conn.Close()
			}
			if (err == nil) != want || os.IsTimeout(err) {
				t.Errorf("%s: %v", address, err)
			}
		})
	}

	// Nothing is sent to a link-local address, even here. The rules are read back instead.
	guard := firewall{link: "jobd0"}
	for _, family := range families() {
		rules := must(run(t.Context(), "", family.program, "--list-rules"))
		subnet := map[bool]string{false: "169.254.0.0/16", true: "fe80::/10"}[family.isV6]
		for _, want := range []string{"-A " + guard.jump("FORWARD"), "-A " + guard.chain("FORWARD") + " -d " + subnet + " -j REJECT"} {
			if !strings.Contains(rules, want) {
				t.Errorf("no %q in:\n%s", want, rules)
			}
		}
	}
}
