package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"
)

func (c *Config) builtIn() bool { return c.ConfigFile == "" }

// network returns the configuration list, and fills in the defaults of the built-in one.
func (c *Config) network() ([]byte, error) {
	if !c.builtIn() {
		if c.Subnet != (netip.Prefix{}) || c.Interface != "" {
			return nil, fmt.Errorf("a subnet and an interface apply only to the built-in network; set them in %s", c.ConfigFile)
		}
		return os.ReadFile(c.ConfigFile)
	}
	c.Subnet = cmp.Or(c.Subnet, netip.MustParsePrefix("10.89.64.0/20"))
	c.Interface = cmp.Or(c.Interface, "jobd0")
	unicastV4 := c.Subnet.IsValid() && c.Subnet.Addr().Is4() && c.Subnet.Addr().IsGlobalUnicast()
	if !unicastV4 || c.Subnet.Bits() > 30 {
		return nil, fmt.Errorf("the bridge's subnet %s must be of unicast IPv4 addresses, and /30 or larger", c.Subnet)
	}
	if c.Subnet != c.Subnet.Masked() {
		return nil, fmt.Errorf("the bridge's subnet %s must begin at its first address, as %s does", c.Subnet, c.Subnet.Masked())
	}
	if err := utils.ValidateInterfaceName(c.Interface); err != nil {
		return nil, fmt.Errorf("the bridge cannot be called %q: %w", c.Interface, err)
	}
	type object = map[string]any
	return json.Marshal(object{
		"cniVersion": "0.4.0",
		"name":       "jobd",
		"plugins": []object{{
			"type":             "bridge",
			"bridge":           c.Interface,
			"isDefaultGateway": true,
			"ipMasq":           true,
			"portIsolation":    true,
			"ipam": object{
				"type":    "host-local",
				"subnet":  c.Subnet,
				"dataDir": filepath.Join(c.Dir, "addresses"),
			},
		}},
	})
}

// parseNetwork reads a CNI network's config, and refuses one that could not be taken down again.
func parseNetwork(text []byte) (*libcni.NetworkConfigList, error) {
	network, err := libcni.NetworkConfFromBytes(text)
	if err != nil {
		return nil, err
	}
	if len(network.Plugins) == 0 {
		return nil, errors.New(`it has no "plugins"`)
	}
	if err := utils.ValidateNetworkName(network.Name); err != nil {
		return nil, err
	}
	backend := optionsOf(network).IPMasqBackend
	if backend != "" && backend != "iptables" {
		return nil, fmt.Errorf("its ipMasqBackend is %q, and only the rules of iptables can be removed once a job has ended", backend)
	}
	return network, nil
}

// options are the settings of a network's plugins that this package has to act on.
type options struct {
	PortIsolation, IPMasq bool
	IPMasqBackend         string
}

func optionsOf(network *libcni.NetworkConfigList) (all options) {
	for _, plugin := range network.Plugins {
		var own options
		_ = json.Unmarshal(plugin.Bytes, &own) // the plugin refuses a value of the wrong type
		all.PortIsolation = all.PortIsolation || own.PortIsolation
		all.IPMasq = all.IPMasq || own.IPMasq
		all.IPMasqBackend = cmp.Or(all.IPMasqBackend, own.IPMasqBackend)
	}
	return all
}
