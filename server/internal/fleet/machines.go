package fleet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/provider"
)

// Machines is how a manager gets at a fleet's instances.
type Machines interface {
	// Provider returns the provider that a pool's settings name. It has yet to be initialised.
	Provider(settings config.Pool) (provider.InstanceGroup, error)
	// Connect makes sure that an instance can run the pool's jobs. hostKey is the one that it showed before, if any.
	Connect(ctx context.Context, settings config.Pool, info provider.ConnectInfo, hostKey string) (provisioner.Contact, error)
}

// Plugins is the [Machines] whose providers are plugin programs, and whose instances are reached by a remote runtime.
type Plugins struct{}

// Provider implements [Machines]. It also checks the pool's credentials, so that no machine is made that cannot be used.
func (Plugins) Provider(settings config.Pool) (provider.InstanceGroup, error) {
	path, err := FindPlugin(settings.Fleet.Plugin)
	if err != nil {
		return nil, err
	}
	if _, err := runtimes.ReadCredentials(settings.Remote); err != nil {
		return nil, err
	}
	return provider.Plugin(path), nil
}

// Connect implements [Machines].
func (Plugins) Connect(ctx context.Context, settings config.Pool, info provider.ConnectInfo, hostKey string) (provisioner.Contact, error) {
	machine, err := runtimes.Reach(ctx, settings, info, hostKey)
	if err != nil {
		return provisioner.Contact{}, err
	}
	health, err := machine.Probe(ctx)
	contact := provisioner.Contact{
		Runtime:  machine.Runtime,
		Address:  machine.Address,
		Platform: health.Version,
		HostKey:  machine.HostKey,
	}
	return contact, runtimes.Cause(err)
}

// FindPlugin returns the path of the program that a fleet's plugin names.
func FindPlugin(name string) (string, error) {
	if filepath.IsAbs(name) {
		return exec.LookPath(name)
	}
	program := "jobd-provider-" + name
	self, _ := os.Executable()
	for _, place := range []string{filepath.Join(filepath.Dir(self), program), program} {
		if path, err := exec.LookPath(place); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s must be installed beside jobd or on PATH", program)
}
