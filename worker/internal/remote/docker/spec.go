package docker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/api/types/system"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// spec is a job, with what has been learnt of its engine. Its methods describe the container, and call nothing.
type spec struct {
	remote.Job
	windows bool
	lingers bool   // whether the job runs beneath a copy of jobd-shim
	program string // the job's own, after the image has had its say
}

const (
	nobody         = 65534
	windowsAccount = "ContainerUser"
	// label holds the attempt's name.
	label = "jobd.attempt"
)

// top is the directory in the container's root that holds the job's. It is root's, so the job cannot move those.
const top = "jobd"

// path returns where one of the job's directories or files is in the container.
func (s *spec) path(name string) string {
	if s.windows {
		return `C:\` + top + `\` + name
	}
	return path.Join("/", top, name)
}

// config describes the job's process.
func (s *spec) config(found image.InspectResponse, info system.Info) (*container.Config, error) {
	c := &container.Config{
		Image:       found.ID,
		Labels:      map[string]string{label: s.Name},
		User:        fmt.Sprint(nobody, ":", nobody),
		WorkingDir:  s.WorkDir,
		OpenStdin:   s.Stdin,
		StdinOnce:   s.Stdin,
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
	}
	var entrypoint, command, imageEnv []string
	if own := found.Config; own != nil {
		entrypoint = own.Entrypoint
		command = own.Cmd
		imageEnv = own.Env
		c.WorkingDir = cmp.Or(s.WorkDir, own.WorkingDir)
	}
	if s.NoEntrypoint {
		entrypoint = nil
	}
	if s.Program != "" {
		command = []string{s.Program}
	}
	// With an entrypoint of ours, the engine adds nothing of the image's.
	c.Entrypoint = slices.Concat(entrypoint, command, s.Args)
	if len(c.Entrypoint) == 0 || c.Entrypoint[0] == "" {
		return nil, errors.New("it names no program, and its image has no command")
	}
	if s.windows {
		c.User = windowsAccount
	}
	c.WorkingDir = cmp.Or(c.WorkingDir, s.path(remote.JobDir))
	c.Env = s.environment(imageEnv, info)
	return c, nil
}

// environment returns a container's variables. The job's own outrank the image's, which outrank the defaults.
func (s *spec) environment(ofImage []string, info system.Info) (list []string) {
	env := map[string]string{}
	if !s.windows {
		env = map[string]string{
			"PATH":                    control.SystemPath,
			"LANG":                    "C.UTF-8",
			"HOME":                    s.path(remote.JobDir),
			"TINI_KILL_PROCESS_GROUP": "1",
		}
	}
	for _, variable := range ofImage {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	maps.Copy(env, s.Env)
	account := "nobody"
	if s.windows {
		account = windowsAccount
	}
	sandbox.AddDefaults(env, account, s.CPUs, info.NCPU)
	env["JOB_DIR"] = s.path(remote.JobDir)
	if len(s.Inputs) > 0 {
		env["JOB_INPUTS"] = s.path(remote.InputsDir)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// hostConfig describes the container's limits and isolation.
func (s *spec) hostConfig(info system.Info) *container.HostConfig {
	h := &container.HostConfig{
		NetworkMode:   container.NetworkMode(s.Network),
		RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyDisabled},
		// The other drivers change bytes that are not text. Rotation would drop what has not been read.
		LogConfig: container.LogConfig{
			Type:   "local",
			Config: map[string]string{"mode": "blocking", "max-size": "1000t", "max-file": "1", "compress": "false"},
		},
		// An engine refuses more CPUs than it has.
		Resources: container.Resources{
			Memory:   s.MemoryBytes,
			NanoCPUs: int64(min(s.CPUs, float64(max(1, info.NCPU))) * 1e9),
		},
	}
	if s.windows {
		if s.Network == "bridge" {
			h.NetworkMode = "nat"
		}
		return h
	}
	h.Init = new(true)
	h.CapDrop = []string{"ALL"}
	h.SecurityOpt = []string{"no-new-privileges"}
	h.IpcMode = container.IPCModePrivate
	h.Tmpfs = map[string]string{"/tmp": "exec,mode=1777"}
	h.MemorySwap = s.MemoryBytes
	h.ShmSize = cmp.Or(s.MemoryBytes, info.MemTotal/2) // by default it is 64 MB
	if s.Pids > 0 {
		h.PidsLimit = new(s.Pids + 1) // the init is not the job's
	}
	if s.Pids > 0 && s.lingers {
		*h.PidsLimit += control.LingerThreads
	}
	return h
}

// checkLimits refuses a limit that the engine would leave out, with a warning at most.
func (s *spec) checkLimits(info system.Info) error {
	limits := []struct {
		name            string
		asked, enforced bool
	}{
		{"a CPU limit", s.CPUs > 0, s.windows || (info.CPUCfsQuota && info.CPUCfsPeriod)},
		{"a memory limit", s.MemoryBytes > 0, s.windows || info.MemoryLimit},
		{"a memory limit that covers swap", s.MemoryBytes > 0, s.windows || info.SwapLimit},
		{"a pids limit", s.Pids > 0, !s.windows && info.PidsLimit},
	}
	for _, limit := range limits {
		if limit.asked && !limit.enforced {
			return fmt.Errorf("the engine cannot enforce %s; see the warnings of docker info there", limit.name)
		}
	}
	return nil
}
