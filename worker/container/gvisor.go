package container

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/driver"
)

// The host's tasks that gVisor may need: for itself, and for each of the job's.
const (
	sandboxTasks = 256
	tasksEach    = 4
)

// GVisorConfig sets up [GVisor].
type GVisorConfig struct {
	_ [0]func() // so that it may gain fields that cannot be compared

	// Program defaults to runsc, on PATH.
	Program string
	// Platform is how runsc intercepts system calls, such as kvm. The default is its own.
	Platform string
	// Root, an absolute path, gets a directory for each running attempt, to give to runsc --root when
	// debugging. By default that state is private to the attempt.
	Root string
}

// GVisor returns the runtime "gvisor". Its jobs' system calls are served by a kernel of their own,
// which counts toward their limits.
func GVisor(config GVisorConfig) worker.Runtime {
	return newRuntime(flavour{
		name:         "gvisor",
		program:      cmp.Or(config.Program, "runsc"),
		capabilities: worker.Capabilities{Images: true, Checkpoint: true, GPUs: true, JoinNetwork: true, Exec: true},
		identify:     config.identify,
		examine:      config.examine,
		adjust:       config.adjust,
	})
}

// identify returns runsc's version, and refuses a runsc that lacks what jobs need.
func (c GVisorConfig) identify(ask asker) (string, error) {
	version, err := ask.version("runsc")
	if err != nil {
		return "", err
	}
	help, err := ask("help", "run")
	if err != nil || !strings.Contains(help, "pass-fd") {
		return "", cmp.Or(err, fmt.Errorf("runsc %s is too old, since it lacks --pass-fd", version))
	}
	if c.Platform != "" {
		known, err := ask("platforms")
		if err != nil || !strings.Contains("\n"+known, "\n"+c.Platform+"\n") {
			return "", cmp.Or(err, fmt.Errorf("the platform is %q, but runsc has only %s", c.Platform, strings.Join(strings.Fields(known), ", ")))
		}
	}
	if version == "VERSION_MISSING" { // as from go install
		version = "unknown"
	}
	return version, nil
}

func (c GVisorConfig) examine(*worker.Health) error {
	_, err := os.Stat("/dev/kvm")
	if err != nil && c.Platform == "kvm" {
		return fmt.Errorf("the platform kvm needs /dev/kvm: %w", err)
	}
	if c.Root != "" && !filepath.IsAbs(c.Root) {
		return errors.New("its root is not an absolute path")
	}
	return nil
}

// openDevices lets each of the image's users have the job's devices, since only the shim learns which is the job's.
func openDevices(devices []specs.LinuxDevice) {
	for i, device := range devices {
		mode := *device.FileMode
		devices[i].FileMode = new(mode | mode>>3 | mode>>6)
		devices[i].UID = nil
		devices[i].GID = nil
	}
}

// adjust changes a container's plan and spec to suit gVisor, and returns the flags for runsc.
func (c GVisorConfig) adjust(plan *driver.Plan, d *draft) dialect {
	root := control.RuntimeRoot
	network := "host"
	if c.Root != "" {
		root = filepath.Join(c.Root, plan.Name)
		plan.RuntimeDir = root
	}
	if d.Job.Bridged { // runsc takes the interfaces of the namespace that it is started in, once that is named
		network = "sandbox"
		d.spec.Linux.Namespaces = append(d.spec.Linux.Namespaces, specs.LinuxNamespace{
			Type: specs.NetworkNamespace,
			Path: "/proc/self/ns/net",
		})
	} else if d.Job.PrivateNetwork {
		network = "none"
	}
	if d.Job.Image != nil {
		openDevices(d.spec.Linux.Devices)
	}
	d.PausesItself = true
	// Its kernel holds the job to the limit, and would crash at the cgroup's.
	d.Job.Emulated = true
	d.Job.MaxTasks = plan.Pids
	if plan.Pids > 0 {
		plan.Pids = min(sandboxTasks+tasksEach*plan.Pids, cgroup.MaxPids)
	}
	if plan.ShowsLimits { // in a cgroupfs of gVisor's own, which enforces nothing
		d.spec.Mounts = append(d.spec.Mounts, mount("cgroup", "/sys/fs/cgroup", "nodev", "noexec"))
		d.Job.ShownLimits = cgroup.V1Files(cgroup.Limits{CPUs: plan.CPUs, Memory: plan.MemoryBytes})
	}
	// The root is an overlay already, and must hold the job's changes at a checkpoint.
	all := []string{"--root", root, "--network", network, "--ignore-cgroups", "--overlay2", "none"}
	if c.Platform != "" {
		all = append(all, "--platform", c.Platform)
	}
	if plan.GPUs {
		all = append(all, "--nvproxy")
	}
	pipes := []string{"--pass-fd", "3:3", "--pass-fd", "4:4"}
	return dialect{all: all, run: pipes, exec: pipes}
}
