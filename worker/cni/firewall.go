package cni

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// Opening is a destination that jobs may connect to, though it is the host's or is link-local.
type Opening struct {
	// Addresses is not valid in an opening for all of the host's own.
	Addresses netip.Prefix
	// Port is of TCP and UDP. 0 is all ports and protocols.
	Port uint16
}

// ParseOpening reads "host", an address or a subnet. A colon and a port may follow, as in host:5432 or [fd00::1]:53.
func ParseOpening(text string) (Opening, error) {
	invalid := fmt.Errorf("%.100q is not host, an address or a subnet, perhaps followed by a port as in host:5432", text)
	var opening Opening
	where := strings.ToLower(strings.TrimSpace(text))
	if host, port, err := net.SplitHostPort(where); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return opening, invalid
		}
		where = host
		opening.Port = uint16(number)
	}
	if where == "host" {
		return opening, nil
	}
	if address, err := netip.ParseAddr(where); err == nil && address.Zone() == "" {
		where = netip.PrefixFrom(address, address.BitLen()).String()
	}
	subnet, err := netip.ParsePrefix(where)
	if err != nil {
		return opening, invalid
	}
	opening.Addresses = subnet.Masked()
	return opening, nil
}

// family is IPv4 or IPv6, as iptables knows it.
type family struct {
	program string
	isV6    bool
	icmp    string
	// linkLocal has the addresses that no job may reach, though they are not the host's. Clouds serve credentials there.
	linkLocal []string
}

var (
	ipv4 = family{program: "iptables", icmp: "icmp", linkLocal: []string{"169.254.0.0/16"}}
	// fd00:ec2::/64 is AWS's stand-in for a link-local network.
	ipv6 = family{program: "ip6tables", isV6: true, icmp: "ipv6-icmp", linkLocal: []string{"fe80::/10", "fd00:ec2::/64"}}
)

// families returns those that the kernel has.
func families() []family {
	if _, err := os.Stat("/proc/net/if_inet6"); err != nil {
		return []family{ipv4}
	}
	return []family{ipv4, ipv6}
}

// firewall keeps the jobs behind one of the host's interfaces from opening connections to the host, and to link-local
// addresses. Its rules are on the host's side, since gVisor sends its packets past any in the job's own namespace.
type firewall struct {
	link     string
	openings []Opening
}

// builtInChains are those that lead to the firewall's own.
var builtInChains = []string{"INPUT", "FORWARD"}

// chain names the firewall's chain for one of the built-in ones.
func (f firewall) chain(builtIn string) string {
	return fmt.Sprintf("JOBD-%s-%.4x", builtIn, sha256.Sum256([]byte(f.link)))
}

func (f firewall) jump(builtIn string) string {
	return fmt.Sprintf("%s -i %s -j %s", builtIn, f.link, f.chain(builtIn))
}

// rules returns those of one of the firewall's chains. What they let through goes on to the host's own rules.
func (f firewall) rules(family family, builtIn string) []string {
	rules := []string{"-m conntrack --ctstate RELATED,ESTABLISHED -j RETURN"}
	for _, opening := range f.openings {
		var match string
		switch {
		case !opening.Addresses.IsValid() && builtIn == "FORWARD":
			match = "-m conntrack --ctstate DNAT"
		case !opening.Addresses.IsValid():
			match = "-m conntrack --ctstate NEW"
		case opening.Addresses.Addr().Is6() == family.isV6:
			match = "-m conntrack --ctorigdst " + opening.Addresses.String()
		default:
			continue
		}
		if opening.Port != 0 {
			match += fmt.Sprint(" --ctorigdstport ", opening.Port)
		}
		rules = append(rules, match+" -j RETURN")
	}
	if builtIn == "INPUT" {
		return append(rules, "-p "+family.icmp+" -j RETURN", "-j REJECT")
	}
	for _, subnet := range family.linkLocal {
		rules = append(rules, "-d "+subnet+" -j REJECT")
	}
	// A port that the host publishes, such as a container's, is forwarded and never reaches INPUT.
	return append(rules, "-m conntrack --ctstate DNAT -j REJECT")
}

// raise puts the rules in place, in one step for each family. It can be repeated, and mends what a reload of the host's
// own firewall has removed.
func (f firewall) raise(ctx context.Context) error {
	return f.change(ctx, func(family family, builtIn string, hasJump bool) []string {
		script := []string{":" + f.chain(builtIn) + " - [0:0]"} // which empties a chain that exists
		for _, rule := range f.rules(family, builtIn) {
			script = append(script, "-A "+f.chain(builtIn)+" "+rule)
		}
		if hasJump { // other rules may have been put before it since
			script = append(script, "-D "+f.jump(builtIn))
		}
		return append(script, "-I "+f.jump(builtIn))
	})
}

// lower removes the rules. It can be repeated.
func (f firewall) lower(ctx context.Context) error {
	return f.change(ctx, func(_ family, builtIn string, hasJump bool) []string {
		if !hasJump {
			return nil
		}
		return []string{"-D " + f.jump(builtIn), "-F " + f.chain(builtIn), "-X " + f.chain(builtIn)}
	})
}

// change runs, for each family, the commands that script returns for the built-in chains.
func (f firewall) change(ctx context.Context, script func(_ family, builtIn string, hasJump bool) []string) error {
	for _, family := range families() {
		existing, err := run(ctx, "", family.program, "--wait", "--list-rules")
		if err != nil {
			return err
		}
		commands := []string{"*filter"}
		for _, builtIn := range builtInChains {
			commands = append(commands, script(family, builtIn, strings.Contains(existing, "-A "+f.jump(builtIn)+"\n"))...)
		}
		commands = append(commands, "COMMIT\n")
		if _, err := run(ctx, strings.Join(commands, "\n"), family.program+"-restore", "--wait", "--noflush"); err != nil {
			return err
		}
	}
	return nil
}

// raiseFirewalls guards the interfaces by which an attempt's packets reach the host: each port's bridge, or else the port.
// resolver is the attempt's resolv.conf, whose servers it may ask.
func (b *bridge) raiseFirewalls(ctx context.Context, r *record, resolver string) error {
	openings := slices.Concat(b.config.Openings, nameServers(resolver))
	b.claims.Lock()
	defer b.claims.Unlock()
	for _, port := range r.Ports {
		link, err := netlink.LinkByName(port)
		if err == nil && link.Attrs().MasterIndex != 0 {
			link, err = netlink.LinkByIndex(link.Attrs().MasterIndex)
		}
		if err != nil {
			return fmt.Errorf("cannot find the port %s: %w", port, err)
		}
		if link.Attrs().Name == port {
			r.Guarded = append(r.Guarded, port)
			err = r.save()
		}
		if err == nil {
			err = firewall{link: link.Attrs().Name, openings: openings}.raise(ctx)
		}
		if err != nil {
			return fmt.Errorf("cannot keep the job from the host's addresses: %w", err)
		}
	}
	return nil
}

// nameServers returns an opening for each server of a resolv.conf.
func nameServers(resolver string) (openings []Opening) {
	const dnsPort = 53
	for line := range strings.Lines(resolver) {
		server, isServer := strings.CutPrefix(strings.TrimSpace(line), "nameserver ")
		if address, err := netip.ParseAddr(server); isServer && err == nil {
			openings = append(openings, Opening{Addresses: netip.PrefixFrom(address, address.BitLen()), Port: dnsPort})
		}
	}
	return openings
}
