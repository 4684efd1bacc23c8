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

// NodeLabels returns the labels that --label gives this node.
func (s *Settings) NodeLabels() map[string]string {
	labels := map[string]string{}
	for _, text := range s.Label {
		name, value, _ := strings.Cut(text, "=")
		labels[name] = value
	}
	return labels
}

// OwnPools returns the names of the pools whose jobs this node runs.
func (c *Config) OwnPools() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Pools)), func(name string) bool {
		leftToOthers := c.NodePools != nil && !slices.Contains(c.NodePools, name)
		return leftToOthers || c.Pools[name].Kind().HasConsumers()
	})
}

// completeCluster checks the settings of a cluster's node, and refuses them on a server that is on its own.
func (c *Config) completeCluster() error {
	if err := c.checkLabels(); err != nil {
		return err
	}
	if c.Database == "" {
		hasNodeSettings := c.NodeName != "" || c.Advertise != "" || c.NoWorker || c.Archive != "" || c.NodePools != nil
		if hasNodeSettings {
			return errors.New("--node-name, --advertise, --no-worker, --node-pools and --archive are for a cluster, which needs --database")
		}
		return nil
	}
	if err := c.completeNodePools(); err != nil {
		return err
	}
	hostname, _ := os.Hostname() // after an error it is empty, and so is refused below
	c.NodeName = strings.ToLower(cmp.Or(c.NodeName, hostname))
	lease := time.Duration(c.Lease)
	switch {
	case !strings.HasPrefix(c.Database, "postgres://") && !strings.HasPrefix(c.Database, "postgresql://"):
		return errors.New("--database must be a URL such as postgres://jobd@db.example.com/jobd; without it, jobs are kept in the state directory")
	case !nodeName.MatchString(c.NodeName):
		return fmt.Errorf("--node-name is %q, but must be up to 63 letters, digits, dots, hyphens and underscores", c.NodeName)
	case lease < shortestLease || lease > longestLease:
		return fmt.Errorf("--lease is %v, but must be from 3s to 24h", lease)
	case c.Advertise == "":
		return nil
	}
	if _, _, err := net.SplitHostPort(c.Advertise); err != nil {
		return fmt.Errorf("--advertise must be HOST:PORT: %w", err)
	}
	return nil
}

func (c *Config) checkLabels() error {
	for _, text := range c.Label {
		name, value, _ := strings.Cut(text, "=")
		if err := CheckNodeLabel(name, value); err != nil {
			return fmt.Errorf("--label: %w", err)
		}
		if name == "node" || c.NodeLabels()[name] != value {
			return fmt.Errorf("--label gives %s a second value; node is always the node's name", name)
		}
	}
	return nil
}

func (c *Config) completeNodePools() error {
	c.NodePools = slices.Clone(c.NodePools) // the flag's own list is read again at each reload
	for i, name := range c.NodePools {
		c.NodePools[i] = strings.ToLower(name)
		pool, known := c.Pools[c.NodePools[i]]
		if !known || pool.Kind().HasConsumers() {
			return fmt.Errorf("--node-pools has %q, which is no pool of the config, or an external one", name)
		}
	}
	return nil
}

// hasPassword reports whether a database's URL holds a password.
func hasPassword(database string) bool {
	parsed, err := url.Parse(database)
	if err != nil {
		return false
	}
	_, given := parsed.User.Password()
	return given || parsed.Query().Has("password")
}
