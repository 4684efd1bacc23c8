package container

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

var (
	// initCapabilities are what the container's pid 1 needs in order to start a job that has none, and to stop it.
	initCapabilities = []string{"CAP_CHOWN", "CAP_KILL", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID"}
	// rootCapabilities are what it needs besides in a user namespace: four to pass on to an image's root, and one to see
	// whether the processes that are left over under other users are at work.
	rootCapabilities = []string{"CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_NET_BIND_SERVICE", "CAP_SYS_PTRACE"}
)

// draft is a container that a runtime has yet to adjust.
type draft struct {
	control.Container
	spec specs.Spec
}

// prepare plans a container for an OCI runtime. Nothing of the job's own is in the spec but its devices.
func prepare(plan *driver.Plan, program string, adjust func(*driver.Plan, *draft) dialect) (err error) {
	job := plan.Job
	job.WorkDir = cmp.Or(job.WorkDir, sandbox.JobDir)
	job.Contained = true
	if job.Image == nil { // otherwise the image's user may have one
		job.SetDefault("HOME", sandbox.JobDir)
	}
	job.SetDefault("JOB_DIR", sandbox.JobDir)
	// The container takes the shim's network, which so exists before it and is no part of a checkpoint.
	plan.Shim.Cloneflags = unix.CLONE_NEWNS
	if job.PrivateNetwork {
		plan.Shim.Cloneflags |= unix.CLONE_NEWNET
	}
	d := &draft{
		Container: control.Container{
			Job:    job,
			Dir:    filepath.Join(plan.Dir, control.ContainerName),
			Layers: plan.Layers,
		},
		spec: baseSpec(job),
	}
	if job.Image != nil {
		addUserNamespace(&d.spec)
	}
	d.spec.Hooks, err = hooks(plan.Hooks)
	if err != nil {
		return err
	}
	flags := adjust(plan, d)
	flags.setCommands(d, program, plan.Restore)
	d.Spec, err = json.Marshal(d.spec)
	plan.Launch.Container = &d.Container
	return err
}

// dialect holds the flags by which runtimes differ: for all commands, and for single ones.
type dialect struct{ all, run, restore, exec, save []string }

// setCommands writes the runtime's command lines into the draft.
func (f dialect) setCommands(d *draft, program string, restore bool) {
	const id = "job" // each container has a state directory of its own, so all can have the same id
	command := func(verb string, flags ...[]string) []string {
		common := []string{program, "--log", control.LogPath, "--log-format", "json"}
		return slices.Concat(common, f.all, []string{verb}, slices.Concat(flags...), []string{id})
	}
	detached := []string{"--bundle", filepath.Dir(control.SpecPath), "--pid-file", control.PidPath, "--detach"}
	if restore {
		d.Restore = command("restore", detached, f.restore, []string{"--image-path", filepath.Join(d.Dir, control.RestoredName)})
	} else {
		d.Run = command("run", detached, f.run)
	}
	d.Exec = append(command("exec", f.exec), sandbox.GuestProgram, "exec")
	d.Pause = command("pause")
	d.Resume = command("resume")
	d.Save = command("checkpoint", f.save, []string{"--leave-running", "--image-path", filepath.Join(d.Dir, control.SavedName)})
}

// baseSpec returns the OCI spec that every runtime starts from.
func baseSpec(job sandbox.Config) specs.Spec {
	hostname, _ := os.Hostname()
	spec := specs.Spec{
		Version:  "1.0.2",
		Hostname: hostname,
		Root:     &specs.Root{Path: sandbox.RootDir},
		Process: &specs.Process{
			Args:            []string{sandbox.GuestProgram, "init"},
			Env:             []string{"GOMAXPROCS=1", "HOME=/"},
			Cwd:             "/",
			NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{
				Bounding:  initCapabilities,
				Effective: initCapabilities,
				Permitted: initCapabilities,
			},
		},
		Mounts: []specs.Mount{
			mount("proc", "/proc", "nodev", "noexec"),
			mount("sysfs", "/sys", "nodev", "noexec", "ro"),
			mount("tmpfs", "/dev", "mode=755"),
			mount("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=666", "max=128"),
			mount("tmpfs", "/dev/shm", "nodev", "mode=1777"),
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace},
			{Type: specs.MountNamespace},
			{Type: specs.IPCNamespace},
			{Type: specs.UTSNamespace},
		}},
	}
	if job.OOMScore != 0 {
		spec.Process.OOMScoreAdj = &job.OOMScore
	}
	if job.PrivateTmp && len(job.TmpDirs) == 0 { // as in a checkpoint of the first release
		spec.Mounts = append(spec.Mounts, mount("tmpfs", "/tmp", "nodev", "mode=1777"), mount("tmpfs", "/var/tmp", "nodev", "mode=1777"))
	}
	for _, node := range job.Nodes {
		if !slices.ContainsFunc(spec.Linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == node.Path }) {
			spec.Linux.Devices = append(spec.Linux.Devices, specs.LinuxDevice{
				Path:     node.Path,
				Type:     deviceType(node),
				Major:    int64(node.Major),
				Minor:    int64(node.Minor),
				FileMode: new(node.Permissions & 0o600),
				UID:      new(uint32(job.Account.UID)),
				GID:      new(uint32(job.Account.GID)),
			})
		}
	}
	return spec
}

// addUserNamespace gives a container one, whose maps the shim adds.
func addUserNamespace(spec *specs.Spec) {
	spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
	all := slices.Concat(initCapabilities, rootCapabilities)
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: all, Effective: all, Permitted: all}
}

func mount(kind, target string, options ...string) specs.Mount {
	return specs.Mount{Type: kind, Source: kind, Destination: target, Options: append(options, "nosuid")}
}

func deviceType(node sandbox.Node) string {
	if node.Block {
		return "b"
	}
	return "c"
}

// hooks turns devices' hooks into the OCI spec's. It refuses the stages that would run a program of the image's as
// root, and those that never come: a container is not deleted, but goes with its shim.
func hooks(all []driver.Hook) (*specs.Hooks, error) {
	var h specs.Hooks
	stages := map[string]*[]specs.Hook{
		"prestart":        &h.Prestart, //nolint:staticcheck // devices still name it
		"createRuntime":   &h.CreateRuntime,
		"createContainer": &h.CreateContainer,
		"poststart":       &h.Poststart,
	}
	for _, hook := range all {
		stage, ok := stages[hook.Stage]
		if !ok {
			return nil, fmt.Errorf("a device's hook at the stage %q", hook.Stage)
		}
		*stage = append(*stage, specs.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env})
		if hook.TimeoutSeconds > 0 {
			(*stage)[len(*stage)-1].Timeout = &hook.TimeoutSeconds
		}
	}
	return &h, nil
}
