package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	shortestLease = 3 * time.Second
	longestLease  = 24 * time.Hour
)

var (
	nodeName = regexp.MustCompile(`^[a-z0-9][\w.-]{0,62}$`)
	label    = regexp.MustCompile(`^[\w./-]{1,64}=[\w./-]{1,63}$`)
)

// CheckNodeLabel says why no node could have a label.
func CheckNodeLabel(name, value string) error {
	if text := name + "=" + value; !label.MatchString(text) {
		return fmt.Errorf("%.130q is not NAME=VALUE, each of up to 63 letters, digits and _./-", text)
	}
	return nil
}

// NodeLabels returns those of --label.
func (s *Settings) NodeLabels() map[string]string {
	labels := map[string]string{}
	for _, text := range s.Label {
		name, value, _ := strings.Cut(text, "=")
		labels[name] = value
	}
	return labels
}

// OwnPools returns those whose jobs this node runs.
func (c *Config) OwnPools() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Pools)), func(name string) bool {
		return c.Pools[name].Kind().HasConsumers() || c.NodePools != nil && !slices.Contains(c.NodePools, name)
	})
}

func (c *Config) completeCluster() error {
	for _, text := range c.Label {
		name, value, _ := strings.Cut(text, "=")
		err := CheckNodeLabel(name, value)
		if err != nil {
			return fmt.Errorf("--label: %w", err)
		}
		if name == "node" || c.NodeLabels()[name] != value {
			return fmt.Errorf("--label gives %s a second value; node is always the node's name", name)
		}
	}
	if c.Database == "" {
		if c.NodeName != "" || c.Advertise != "" || c.NoWorker || c.Archive != "" || c.NodePools != nil {
			return errors.New("--node-name, --advertise, --no-worker, --node-pools and --archive are for a cluster, which needs --database")
		}
		return nil
	}
	c.NodePools = slices.Clone(c.NodePools)
	for i, name := range c.NodePools {
		c.NodePools[i] = strings.ToLower(name)
		pool, known := c.Pools[c.NodePools[i]]
		if !known || pool.Kind().HasConsumers() {
			return fmt.Errorf("--node-pools has %q, which is no pool of the config, or an external one", name)
		}
	}
	hostname, _ := os.Hostname() // or else the name is refused
	c.NodeName = strings.ToLower(cmp.Or(c.NodeName, hostname))
	_, _, badAddress := net.SplitHostPort(cmp.Or(c.Advertise, "host:1"))
	lease := time.Duration(c.Lease)
	switch {
	case !strings.HasPrefix(c.Database, "postgres://") && !strings.HasPrefix(c.Database, "postgresql://"):
		return errors.New("--database must be a URL such as postgres://jobd@db.example.com/jobd; without it, jobs are kept in the state directory")
	case !nodeName.MatchString(c.NodeName):
		return fmt.Errorf("--node-name is %q, but must be up to 63 letters, digits, dots, hyphens and underscores", c.NodeName)
	case lease < shortestLease || lease > longestLease:
		return fmt.Errorf("--lease is %v, but must be from 3s to 24h", lease)
	case badAddress != nil:
		return fmt.Errorf("--advertise must be HOST:PORT: %w", badAddress)
	}
	return nil
}

func hasPassword(database string) bool {
	parsed, err := url.Parse(database)
	if err != nil {
		return false
	}
	_, given := parsed.User.Password()
	return given || parsed.Query().Has("password")
}
