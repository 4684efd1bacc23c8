package container

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// runcTasks is the room for runc and CRIU in a job's pids limit, while they make its container.
const runcTasks = 64

// RuncConfig sets up [Runc].
type RuncConfig struct {
	_ [0]func() // so that it may gain fields that cannot be compared

	// Program defaults to runc, on PATH.
	Program string
}

// Runc returns the runtime "runc". Its jobs share the host's kernel, behind the same filter as those
// of [worker.Process]. Checkpoints need CRIU.
func Runc(config RuncConfig) worker.Runtime {
	return newRuntime(flavour{
		name:    "runc",
		program: cmp.Or(config.Program, "runc"),
		capabilities: worker.Capabilities{
			Images:      true,
			Checkpoint:  true,
			Devices:     true,
			GPUs:        true,
			Seccomp:     true,
			JoinNetwork: true,
			Exec:        true,
			Tracing:     true,
		},
		identify: func(ask asker) (string, error) { return ask.version("runc") },
		examine:  examineRunc,
		adjust:   adjustRunc,
	})
}

func examineRunc(health *worker.Health) error {
	if flaws := knownEscapes(health.Version); flaws != "" {
		health.Warnings = append(health.Warnings, fmt.Sprintf(
			"runc %s has known container escapes (%s), unless its packager has patched them; upgrade to 1.2.8, 1.3.3 or later", health.Version, flaws))
	}
	if !hasCRIU() {
		health.Capabilities.Checkpoint = false
		health.Warnings = append(health.Warnings, "checkpoints need criu, which is not installed")
	}
	return nil
}

// hasCRIU reports whether runc will find criu on the PATH that it is given.
func hasCRIU() bool {
	for _, dir := range filepath.SplitList(control.SystemPath) {
		if _, err := exec.LookPath(dir + "/criu"); err == nil {
			return true
		}
	}
	return false
}

// knownEscapes lists the container escapes that runc's security advisories name for a version.
func knownEscapes(version string) string {
	v := []int{0, 0, 0, 1 << 30} // a release comes after its candidates
	if n, _ := fmt.Sscanf(version, "%d.%d.%d-rc.%d", &v[0], &v[1], &v[2], &v[3]); n < 3 {
		return ""
	}
	const races = "CVE-2025-31133, CVE-2025-52565, CVE-2025-52881"
	within := func(from, fixed []int) bool { return slices.Compare(v, from) >= 0 && slices.Compare(v, fixed) < 0 }
	switch {
	case within(nil, []int{1, 1, 12}):
		return "CVE-2024-21626, " + races
	case within(nil, []int{1, 2, 8}), within([]int{1, 3}, []int{1, 3, 3}), within([]int{1, 4}, []int{1, 4, 0, 3}):
		return races
	}
	return ""
}

// deviceAccess holds an image's root, whom no mode binds, to a device's permissions.
func deviceAccess(device specs.LinuxDevice) (access string) {
	if *device.FileMode&0o400 != 0 {
		access += "r"
	}
	if *device.FileMode&0o200 != 0 {
		access += "w"
	}
	return cmp.Or(access, "m") // which no job has the capability for
}

// joinStage has a container take from the shim its user namespace, and what cannot be made inside that: /sys and the devices.
func joinStage(spec *specs.Spec, restore bool) {
	spec.Linux.Devices = nil
	find := func(kind specs.LinuxNamespaceType) int {
		return slices.IndexFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == kind })
	}
	if restore {
		// CRIU can only make the user namespace anew. It leaves the host's cgroup namespace, which an exec could not join.
		i := find(specs.CgroupNamespace)
		spec.Linux.Namespaces = slices.Delete(spec.Linux.Namespaces, i, i+1)
	} else {
		spec.Linux.Namespaces[find(specs.UserNamespace)].Path = sandbox.UserNamespacePath
	}
	for i, m := range spec.Mounts {
		if m.Type == "sysfs" {
			spec.Mounts[i] = specs.Mount{Type: "bind", Source: sandbox.SysDir, Destination: m.Destination, Options: append(m.Options, "rbind")}
		}
	}
}

// adjustRunc makes the job's v2 cgroup the root of all that runc sees, so that on any host it makes
// none of its own and can remove none. It adds only its filter of devices.
func adjustRunc(plan *driver.Plan, d *draft) dialect {
	linux := d.spec.Linux
	d.PlacesItself = true
	linux.CgroupsPath = "/"
	d.Pids = plan.Pids
	if plan.Pids > 0 {
		plan.Pids = min(plan.Pids+runcTasks, cgroup.MaxPids)
	}
	linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	linux.MaskedPaths = slices.Concat(sandbox.Masked, d.Job.ListedCgroupPaths())
	linux.ReadonlyPaths = []string{"/proc/sys"}
	linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Access: "rwm"}}}
	for _, device := range linux.Devices {
		linux.Resources.Devices = append(linux.Resources.Devices, specs.LinuxDeviceCgroup{
			Allow:  true,
			Type:   device.Type,
			Major:  &device.Major,
			Minor:  &device.Minor,
			Access: deviceAccess(device),
		})
	}
	if d.Job.Image != nil {
		joinStage(&d.spec, plan.Restore)
	}
	if len(plan.Launch.Cgroup.V1) > 0 { // for the controllers' mount points
		d.spec.Mounts = append(d.spec.Mounts, mount("tmpfs", "/sys/fs/cgroup", "nodev", "noexec", "mode=755"))
	}
	// Left to itself, CRIU would put the restored processes back in the old job's cgroups.
	d.spec.Annotations = map[string]string{"org.criu.config": control.CRIUConfig}
	d.Files = map[string]string{control.CRIUConfig: "manage-cgroups=ignore\n"}
	criu := []string{"--work-path", control.CRIUDir, "--file-locks"}
	return dialect{
		all:     []string{"--root", control.RuntimeRoot},
		run:     []string{"--preserve-fds", "2", "--no-new-keyring"},
		restore: criu,
		save:    criu,
		exec:    []string{"--preserve-fds", "3", "--detach"}, // attached, runc would copy the output, and the exit could overtake it
	}
}
