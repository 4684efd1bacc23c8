package worker

import (
	"errors"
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
	WorkDir             string   // which is made if it is missing
	// User is NAME|UID[:GROUP|GID], as the image knows them. Empty is root. On the host, that user is the job's account.
	User string
	// StopSignal, such as SIGQUIT or 3, takes the place of SIGTERM at a stop.
	StopSignal string

	// Name is for a remote runtime, in place of all the above: what its machine knows the image by. That
	// fetches it if it lacks it, or with Pull in any case. NoEntrypoint leaves out the image's.
	// Anonymous keeps the runtime's logins to registries out of that.
	Name                          string
	Pull, NoEntrypoint, Anonymous bool
}

// command returns the program and its arguments.
func (s *Spec) command() []string {
	own := append([]string{s.Program}, s.Args...)
	switch {
	case s.Image == nil || s.IdleTimeout > 0:
		return own
	case s.Image.Name != "": // whose command only its machine knows
		return append([]string{s.Image.Name}, own...)
	case s.Program == "":
		own = slices.Concat(s.Image.Command, s.Args)
	}
	return slices.Concat(s.Image.Entrypoint, own)
}

func (s *Spec) validateImage() error {
	if s.Image == nil {
		return nil
	}
	empty := len(s.Image.Layers) == 0 && s.Image.Name == ""
	isRelative := func(dir string) bool { return !filepath.IsAbs(dir) }
	if empty || slices.ContainsFunc(s.Image.Layers, isRelative) {
		return errors.New("its image needs layers, with absolute paths")
	}
	return s.validateImageUser()
}

// addImageAndDevices gives a job what its image, mounts and devices bring. It returns the devices' hooks.
func (s *Spec) addImageAndDevices(job *sandbox.Config) (hooks []driver.Hook) {
	if s.Image != nil {
		addForeignVariables(job, s.Image.Env)
		job.Allow = nil
		if job.WorkDir == "" && s.Image.WorkDir != "" {
			job.WorkDir = filepath.Join("/", s.Image.WorkDir)
		}
	}
	for _, m := range s.Mounts {
		job.Mounts = append(job.Mounts, m.forSandbox())
	}
	return append(s.Devices.addTo(job), s.GPUs.addTo(job)...)
}

// addForeignVariables adds an image's or a device's variables, each NAME=VALUE. They cannot set the worker's own.
func addForeignVariables(job *sandbox.Config, variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if name != "" && !strings.HasPrefix(name, "JOB_") {
			job.Env[name] = value
		}
	}
}
