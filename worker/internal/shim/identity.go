package shim

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

const identityVersion = 1

// identity is what a container's processes keep across a checkpoint, and so what a restore must have again. It is the
// content of [control.IdentityName]. It is zero for a checkpoint of the first release, which has no user namespace.
type identity struct {
	Version int
	Key     control.Key
	IDs     *sandbox.Identity
}

// loadIdentity reads that of the checkpoint, or begins a new one.
func (c *container) loadIdentity() error {
	restored := c.config.Restore != nil
	hasNamespace := c.config.Job.Image != nil
	switch {
	case !restored && !hasNamespace:
		return errors.New("jobd is older than jobd-shim; restart jobd to finish the upgrade")
	case !restored:
		c.identity = identity{Version: identityVersion, Key: control.Key(rand.Text())}
		return nil
	case !hasNamespace:
		return nil
	}
	data, err := os.ReadFile(c.path(control.IdentityName))
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, &c.identity)
	if err == nil && c.identity.Version != identityVersion {
		return fmt.Errorf("its checkpoint has the format %d, and this version reads only %d", c.identity.Version, identityVersion)
	}
	return err
}

// saveIdentity stores it for a checkpoint, and makes the files that are the container's pid 1's to write. They are the host's
// root's, so nothing in the container can replace them, read them or change their mode.
func (c *container) saveIdentity() error {
	if c.identity.IDs == nil {
		return nil
	}
	data, err := json.Marshal(c.identity)
	err = errors.Join(err, os.WriteFile(c.path(control.IdentityName), data, 0o600))
	for _, name := range []string{control.ExitName, control.LingerName} {
		err = errors.Join(err, os.WriteFile(sharedPath(name), nil, 0o600), os.Chmod(sharedPath(name), 0o622))
	}
	if err != nil || c.config.Restore != nil {
		return err
	}
	return os.WriteFile(sharedPath(control.KeyName), c.identity.Key, 0o644)
}

// withdrawKey must come before the job may run. It empties the file first, since gVisor may hold it open.
func withdrawKey() error {
	path := sharedPath(control.KeyName)
	return errors.Join(os.Truncate(path, 0), os.Remove(path))
}

// openSavedProcesses lets CRIU read a checkpoint from inside the user namespace. It is handed the directory, and those above
// that keep everyone else out.
func (c *container) openSavedProcesses() error {
	dir := c.path(control.RestoredName)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			err = errors.Join(err, os.Chmod(filepath.Join(dir, entry.Name()), 0o644))
		}
	}
	return errors.Join(err, os.Chmod(dir, 0o755))
}

// readExit returns the exit that the container's pid 1 has left in a file, if it has.
func (c *container) readExit(name string) (exit control.Exit, ok bool) {
	file, err := os.Open(sharedPath(name))
	if err != nil {
		return exit, false
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, control.MaxSealed))
	if c.identity.IDs != nil {
		return c.identity.Key.Open(name, content)
	}
	// The pid 1 of the first release seals nothing, and its job is never root.
	ok = json.Unmarshal(content, &exit) == nil
	return exit, ok
}

// addIDMaps gives an OCI spec the maps of the container's user namespace.
func (c *container) addIDMaps(spec map[string]json.RawMessage) error {
	ids := c.identity.IDs
	if ids == nil {
		return nil
	}
	var linux map[string]json.RawMessage
	if err := json.Unmarshal(spec["linux"], &linux); err != nil {
		return err
	}
	var failed [3]error
	linux["uidMappings"], failed[0] = json.Marshal(ids.UIDs)
	linux["gidMappings"], failed[1] = json.Marshal(ids.GIDs)
	spec["linux"], failed[2] = json.Marshal(linux)
	return errors.Join(failed[:]...)
}

// reclaimResults gives the job's account what the image's other users have left in its directory. A checkpoint keeps
// their files as they are, for the processes that will go on with them.
func (c *container) reclaimResults(exit *control.Exit) {
	job := &c.config.Job
	if job.Image == nil || c.results == nil || c.report.Get().Stopping == control.Checkpointed {
		return
	}
	if err := sandbox.Reclaim(c.results.dir, job.Account, job.Image.FirstID); err != nil {
		exit.Unsynced = "not all of them could be given to its owner: " + err.Error()
	}
}

// openLowPorts lets a job listen on any port of a network that is its own. The container's capabilities count for nothing
// there, since the network is the shim's.
func openLowPorts(job *sandbox.Config) {
	if job.PrivateNetwork {
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0) // /proc/sys may be read-only
	}
}
