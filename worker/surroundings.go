package worker

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Image is a root filesystem, with the defaults for a job that runs from it. Package image makes them.
type Image struct {
	// Layers are directories, lowest first, as overlayfs takes them. No job changes them. From before
	// an attempt is [Started] until it ends, its shim holds a shared flock on each.
	Layers []string
	// Digest names its content, if anything does.
	Digest string

	Entrypoint, Command []string
	Env                 []string // each NAME=VALUE
	WorkDir             string

	// Name is for a remote runtime, in place of all the above: what its machine knows the image by. That
	// fetches it if it lacks it, or with Pull in any case. NoEntrypoint leaves out the image's.
	Name               string
	Pull, NoEntrypoint bool
}

// Mount shows a job a file or directory of the host's, with the mounts beneath it.
type Mount struct {
	// Source is an absolute path. It may neither hold nor lie in anything that the worker hides.
	Source string
	// Within, unless it is empty, is Source or a directory above it. From there on the path is followed
	// with the job's permissions, and no link may lead out.
	Within string
	// Target is an absolute path. Without an image it must exist, or lie beneath /mnt.
	Target   string
	ReadOnly bool
}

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

const maxMounts = 64

func (s *Spec) validateMounts() error {
	if len(s.Mounts) > maxMounts {
		return fmt.Errorf("it has more mounts than the limit of %d", maxMounts)
	}
	var targets []string
	for _, m := range s.Mounts {
		source := filepath.Clean(m.Source)
		target := filepath.Clean(m.Target)
		switch {
		case !filepath.IsAbs(m.Source) || !filepath.IsAbs(m.Target) || strings.ContainsRune(m.Source+m.Target, 0):
			return fmt.Errorf("the mount of %.100q at %.100q needs two absolute paths", m.Source, m.Target)
		case m.Within != "" && !sandbox.Holds(filepath.Clean(m.Within), source):
			return fmt.Errorf("the mount's source %.100q is not within %.100q", m.Source, m.Within)
		case s.Allow != nil && s.Image == nil && target != source && !sandbox.Holds(sandbox.MountDir, filepath.Dir(target)):
			return fmt.Errorf("with an allow-list, a mount must be at its own path or beneath %s, and %.100q is neither", sandbox.MountDir, target)
		}
		if s.Image == nil && target != source && slices.ContainsFunc(s.Allow, func(entry string) bool { return sandbox.Overlap(filepath.Clean(entry), target) }) {
			return fmt.Errorf("a mount at %.100q would change what the allow-list means", target)
		}
		if err := sandbox.CheckTarget(target, targets); err != nil {
			return err
		}
		targets = append(targets, target)
	}
	for _, node := range slices.Concat(s.Devices.Nodes, s.GPUs.Nodes) {
		if !sandbox.Holds("/dev", filepath.Dir(node.Path)) {
			return fmt.Errorf("the device %.100q is not beneath /dev", node.Path)
		}
	}
	if s.Image != nil && (len(s.Image.Layers) == 0 && s.Image.Name == "" || slices.ContainsFunc(s.Image.Layers, func(dir string) bool { return !filepath.IsAbs(dir) })) {
		return errors.New("its image needs layers, with absolute paths")
	}
	return nil
}

// command returns the program and its arguments.
func (s *Spec) command() []string {
	own := append([]string{s.Program}, s.Args...)
	switch {
	case s.Image == nil:
		return own
	case s.Image.Name != "": // whose command only its machine knows
		return append([]string{s.Image.Name}, own...)
	case s.Program == "":
		own = slices.Concat(s.Image.Command, s.Args)
	}
	return slices.Concat(s.Image.Entrypoint, own)
}

// surround gives a job what its image, mounts and devices bring.
func (s *Spec) surround(job *sandbox.Config) (hooks []driver.Hook) {
	var variables []string
	if s.Image != nil {
		variables = s.Image.Env
		job.Allow = nil
		if job.WorkDir == "" && s.Image.WorkDir != "" {
			job.WorkDir = filepath.Join("/", s.Image.WorkDir)
		}
	}
	add := func(mounts []Mount, trusted bool) {
		for _, m := range mounts {
			job.Mounts = append(job.Mounts, sandbox.Mount{
				Source:    filepath.Clean(m.Source),
				Within:    m.Within,
				Target:    filepath.Clean(m.Target),
				ReadOnly:  m.ReadOnly,
				ForDevice: trusted,
			})
		}
	}
	add(s.Mounts, false)
	for _, devices := range []Devices{s.Devices, s.GPUs} {
		add(devices.Mounts, true)
		variables = slices.Concat(variables, devices.Env)
		for _, hook := range devices.Hooks {
			hooks = append(hooks, driver.Hook(hook))
		}
		for _, node := range devices.Nodes {
			job.Nodes = append(job.Nodes, sandbox.Node(node))
		}
		if a := job.Account; a != nil {
			job.Account = &sandbox.Account{UID: a.UID, GID: a.GID, Groups: slices.Concat(a.Groups, devices.Groups)}
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if name != "" && !strings.HasPrefix(name, "JOB_") {
			job.Env[name] = value
		}
	}
	return hooks
}
