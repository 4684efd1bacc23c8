package cni

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ourBridges begins the hardware address of each built-in bridge. The rest tells whose it is.
var ourBridges = []byte{0x02, 'j', 'd'}

// claimInterface makes the built-in network's bridge. The plugin would take any bridge of that name, and then two
// workers could give out the same addresses. A bridge that another worker or subnet left idle is removed.
func (b *bridge) claimInterface() error {
	if !b.config.builtIn() {
		return nil
	}
	b.claims.Lock()
	defer b.claims.Unlock()
	owner := sha256.Sum256([]byte(b.config.Subnet.String() + b.config.Dir))
	ours := netlink.NewLinkAttrs()
	ours.Name = b.config.Interface
	ours.HardwareAddr = slices.Concat(ourBridges, owner[:3])
	link, err := netlink.LinkByName(ours.Name)
	if err == nil && bytes.Equal(link.Attrs().HardwareAddr, ours.HardwareAddr) {
		return nil
	}
	links, err := listWhole(netlink.LinkList)
	if err != nil {
		return err
	}
	assigned, err := listWhole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return err
	}
	for _, link := range links {
		other := link.Attrs()
		overlaps := slices.ContainsFunc(assigned, func(a netlink.Addr) bool {
			prefix, _ := netip.ParsePrefix(a.IPNet.String())
			return a.LinkIndex == other.Index && prefix.Overlaps(b.config.Subnet)
		})
		switch {
		case other.Name != ours.Name && !overlaps:
		case link.Type() != "bridge" || !bytes.HasPrefix(other.HardwareAddr, ourBridges):
			return fmt.Errorf("the host's interface %s clashes with the bridge %s on %s; choose another name or subnet", other.Name, ours.Name, b.config.Subnet)
		case slices.ContainsFunc(links, func(port netlink.Link) bool { return port.Attrs().MasterIndex == other.Index }):
			return fmt.Errorf("the bridge %s still has jobs of another server or an earlier setting; wait for them, or choose another name and subnet than %s and %s", other.Name, ours.Name, b.config.Subnet)
		default:
			if err := netlink.LinkDel(link); err != nil {
				return fmt.Errorf("cannot remove the idle bridge %s: %w", other.Name, err)
			}
		}
	}
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: ours}); err != nil {
		return fmt.Errorf("cannot make the bridge %s: %w", ours.Name, err)
	}
	return nil
}

// listWhole repeats a netlink listing until no change has interrupted it.
func listWhole[T any](list func() ([]T, error)) (all []T, err error) {
	for range 100 {
		all, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

// markNamespace numbers a namespace, so that the links that lead into it can be told from the host's
// side even if no plugin lives to name them.
func markNamespace(namespace *os.File, number int) error {
	if err := netlink.SetNetNsIdByFd(int(namespace.Fd()), number); err != nil {
		return fmt.Errorf("%s is not a new network namespace: %w", namespace.Name(), err)
	}
	return nil
}

func leadsInto(link netlink.Link, namespace int) bool {
	return link.Type() == "veth" && link.Attrs().NetNsID == namespace
}

// portsIn returns the host's interfaces in a result that lead into a namespace.
func portsIn(result *current.Result, namespace int) (names []string) {
	for _, made := range result.Interfaces {
		link, err := netlink.LinkByName(made.Name)
		if made.Sandbox == "" && err == nil && leadsInto(link, namespace) {
			names = append(names, made.Name)
		}
	}
	return names
}

// isolate does what portIsolation asks for, since older plugins ignore it without a word.
func isolate(ports []string) error {
	if len(ports) == 0 {
		return errors.New("the network asks for portIsolation, but its plugins made no port")
	}
	for _, name := range ports {
		link, err := netlink.LinkByName(name)
		if err == nil {
			err = netlink.LinkSetIsolated(link, true)
		}
		if err != nil {
			return fmt.Errorf("cannot isolate the port %s: %w", name, err)
		}
	}
	return nil
}

// removePorts deletes the host's ends of the veth pairs. Left alone they would last as long as their namespace, which a
// closing connection can keep for minutes.
func (r *record) removePorts() error {
	names := r.Ports
	if names == nil {
		links, err := listWhole(netlink.LinkList)
		if err != nil {
			return err
		}
		for _, link := range links {
			if leadsInto(link, r.Namespace) {
				names = append(names, link.Attrs().Name)
			}
		}
	}
	for _, name := range names {
		link, err := netlink.LinkByName(name)
		// A dying namespace loses its number before its links.
		if err == nil && (leadsInto(link, r.Namespace) || leadsInto(link, -1)) {
			err = netlink.LinkDel(link)
		}
		if err != nil && !errors.As(err, new(netlink.LinkNotFoundError)) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("cannot remove the port %s: %w", name, err)
		}
	}
	return nil
}
