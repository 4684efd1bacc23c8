package worker

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Devices is all that a job needs in order to use some devices. Package cdi makes it. The worker
// trusts it, so it must not come from the job's owner.
type Devices struct {
	Nodes  []DeviceNode
	Mounts []Mount
	Env    []string // each NAME=VALUE
	Groups []uint32 // the job joins them
	// Hooks adapt an image to the devices, so a job without one runs none.
	Hooks []Hook
}

func (d Devices) empty() bool {
	return len(d.Nodes)+len(d.Mounts)+len(d.Env)+len(d.Groups)+len(d.Hooks) == 0
}

// DeviceNode is a device file that a job is given. It belongs to the job's account.
type DeviceNode struct {
	Path         string // beneath /dev
	Block        bool   // and not a character device
	Major, Minor uint32
	Permissions  fs.FileMode // 0o400 to read it, and 0o200 to write
}

// Hook is a program of the host's that the runtime runs, as the OCI runtime specification defines.
type Hook struct {
	Stage          string // such as createContainer
	Path           string
	Args, Env      []string
	TimeoutSeconds int // 0 is none
}

func (s *Spec) validateDevices() error {
	for _, node := range slices.Concat(s.Devices.Nodes, s.GPUs.Nodes) {
		if !sandbox.Holds("/dev", filepath.Dir(node.Path)) {
			return fmt.Errorf("the device %.100q is not beneath /dev", node.Path)
		}
	}
	return nil
}

// addTo gives a job the devices, and returns their hooks.
func (d Devices) addTo(job *sandbox.Config) (hooks []driver.Hook) {
	for _, m := range d.Mounts {
		mount := m.forSandbox()
		mount.ForDevice = true
		job.Mounts = append(job.Mounts, mount)
	}
	for _, node := range d.Nodes {
		job.Nodes = append(job.Nodes, sandbox.Node(node))
	}
	addForeignVariables(job, d.Env)
	if account := job.Account; account != nil { // it is cached, so it is copied and not changed
		job.Account = new(*account)
		job.Account.Groups = slices.Concat(account.Groups, d.Groups)
	}
	for _, hook := range d.Hooks {
		hooks = append(hooks, driver.Hook(hook))
	}
	return hooks
}
