// Package cni gives jobs bridged networks through the plugins of the Container Network Interface.
//
// Plugins undo their work only while its namespace and address are still there, and a job's are gone
// by the time that it has ended. So each attachment has a record, which is on disk before any plugin
// runs and holds all that is needed to take it down without them.
//
//	DIR/attached/JOB.ATTEMPT   the records
//	DIR/addresses/             the built-in network's reservations
//	/var/lib/cni/results/      the CNI library's own cache, which cannot be moved
package cni

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	gocni "github.com/containerd/go-cni"
	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/jobd/jobd/worker"
)

// Config says which network jobs join. Only Dir is required.
type Config struct {
	// Dir holds the bridge's state. No other bridge may use it.
	Dir string
	// PluginDirs default to /opt/cni/bin, /usr/lib/cni and /usr/libexec/cni.
	PluginDirs []string
	// ConfigFile is a CNI configuration list to use in place of the built-in one. That has a bridge
	// whose ports cannot reach each other, with the host as a masquerading gateway.
	ConfigFile string
	// Subnet is the built-in network's, in IPv4. The default is 10.89.64.0/20.
	Subnet netip.Prefix
	// Interface names the built-in network's bridge. The default is jobd0.
	Interface string
	// Openings are the exceptions to the rule that a job can open no connection to the host's own addresses, or to
	// link-local ones. Its name servers need none.
	Openings []Opening
}

// bridge implements [worker.Bridge].
type bridge struct {
	config  Config
	network *libcni.NetworkConfigList
	text    []byte     // the network's configuration list, as JSON
	claims  sync.Mutex // held while the built-in network's bridge is made, or a firewall is raised
}

// New returns a bridge. It changes nothing on the host before the first Attach, and missing plugins
// show only in Check.
func New(config Config) (worker.Bridge, error) {
	if config.Dir == "" {
		return nil, errors.New("a bridge needs a directory for its state")
	}
	var err error
	config.Dir, err = filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	if len(config.PluginDirs) == 0 {
		config.PluginDirs = []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"}
	}
	config.PluginDirs = slices.Clone(config.PluginDirs)
	for i, dir := range config.PluginDirs { // a later process, which may start elsewhere, takes them from the records
		config.PluginDirs[i], err = filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
	}
	b := &bridge{config: config}
	b.text, err = b.config.network()
	if err != nil {
		return nil, err
	}
	b.network, err = parseNetwork(b.text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable CNI configuration list: %w", config.ConfigFile, err)
	}
	return b, nil
}

func (b *bridge) Check() error {
	for _, plugin := range b.network.Plugins {
		for _, name := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			_, err := invoke.FindInPath(name, b.config.PluginDirs)
			if err != nil && name != "" {
				return fmt.Errorf("the CNI plugin %q is not in %s; install containernetworking-plugins", name, strings.Join(b.config.PluginDirs, " or "))
			}
		}
	}
	if _, err := exec.LookPath("iptables"); err != nil {
		return errors.New("iptables is not on PATH; install it")
	}
	return nil
}

func (b *bridge) Attach(ctx context.Context, id worker.ID, namespace string) (worker.Attachment, error) {
	if err := b.Check(); err != nil {
		return worker.Attachment{}, err
	}
	// A path in /proc would name another namespace if its process died and the pid were used again.
	held, err := os.Open(namespace)
	if err != nil {
		return worker.Attachment{}, err
	}
	defer held.Close()
	if err := b.claimInterface(); err != nil {
		return worker.Attachment{}, err
	}
	r, err := b.newRecord(id)
	if err != nil {
		return worker.Attachment{}, err
	}
	if err := markNamespace(held, r.Namespace); err != nil {
		return worker.Attachment{}, err
	}
	if err := r.save(); err != nil {
		return worker.Attachment{}, err
	}
	result, err := b.add(ctx, r, held)
	r.Refusal = refusal(err)
	if err := errors.Join(err, r.save()); err != nil {
		return worker.Attachment{}, err
	}
	attachment := worker.Attachment{Addresses: addresses(result), Resolver: resolver(result.DNS, hostResolvers...)}
	return attachment, b.raiseFirewalls(ctx, r, attachment.Resolver)
}

// add runs the plugins, and notes their ports in the record.
func (b *bridge) add(ctx context.Context, r *record, namespace *os.File) (*current.Result, error) {
	plugins, err := r.plugins()
	if err != nil {
		return nil, err
	}
	results, err := plugins.SetupSerially(ctx, r.Container, pathOf(namespace))
	if err != nil {
		return nil, err
	}
	result := results.Raw()[0]
	r.Ports = portsIn(result, r.Namespace)
	if optionsOf(b.network).PortIsolation {
		err = isolate(r.Ports)
	}
	return result, err
}

func (r *record) plugins() (gocni.CNI, error) {
	return gocni.New(gocni.WithPluginDir(r.PluginDirs), gocni.WithConfListBytes(r.Network))
}

func addresses(result *current.Result) (list []netip.Addr) {
	for _, ip := range result.IPs {
		if address, ok := netip.AddrFromSlice(ip.Address.IP); ok {
			list = append(list, address.Unmap())
		}
	}
	return list
}

// pathOf returns a path by which a plugin can open one of this process's files.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }
