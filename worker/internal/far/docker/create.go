package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/image"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/far"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

const (
	nobody         = 65534
	windowsAccount = "ContainerUser"
	// label holds the attempt's name.
	label = "jobd.attempt"
)

// config describes the job's process.
func (s *session) config(found image.InspectResponse, info system.Info) (*container.Config, error) {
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
	c.WorkingDir = cmp.Or(c.WorkingDir, s.path(far.JobDir))
	c.Env = s.environment(imageEnv, info)
	return c, nil
}

func (s *session) environment(ofImage []string, info system.Info) (list []string) {
	env := map[string]string{}
	if !s.windows {
		env = map[string]string{
			"PATH":                    control.SystemPath,
			"LANG":                    "C.UTF-8",
			"HOME":                    s.path(far.JobDir),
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
	env["JOB_DIR"] = s.path(far.JobDir)
	if len(s.Inputs) > 0 {
		env["JOB_INPUTS"] = s.path(far.InputsDir)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// hostConfig describes what holds it.
func (s *session) hostConfig(info system.Info) *container.HostConfig {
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

// checkEngine refuses what the engine would leave out, with a warning at most.
func (s *session) checkEngine(ctx context.Context, info system.Info, network container.NetworkMode) error {
	for _, limit := range []struct {
		name          string
		asked, isHeld bool
	}{
		{"a CPU limit", s.CPUs > 0, s.windows || info.CPUCfsQuota && info.CPUCfsPeriod},
		{"a memory limit", s.MemoryBytes > 0, s.windows || info.MemoryLimit},
		{"a memory limit that covers swap", s.MemoryBytes > 0, s.windows || info.SwapLimit},
		{"a pids limit", s.Pids > 0, !s.windows && info.PidsLimit},
	} {
		if limit.asked && !limit.isHeld {
			return fmt.Errorf("the engine cannot enforce %s; see the warnings of docker info there", limit.name)
		}
	}
	if network.IsNone() {
		return nil
	}
	err := s.do(ctx, func() error {
		_, err := s.api.NetworkInspect(ctx, string(network), client.NetworkInspectOptions{})
		return err
	})
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("the engine has no network %q", network)
	}
	return err
}

// create finds the container by its name, if an earlier try made it.
func (s *session) create(ctx context.Context, config *container.Config, host *container.HostConfig) error {
	s.name = "jobd-" + s.Name + "-" + strings.ToLower(rand.Text()[:10])
	var warnings []string
	return s.do(ctx, func() error {
		// A call that a stop had cut short could still make it, after its removal.
		created, err := s.api.ContainerCreate(context.WithoutCancel(ctx), client.ContainerCreateOptions{
			Name:       s.name,
			Config:     config,
			HostConfig: host,
		})
		warnings = append(warnings, created.Warnings...)
		if err != nil && !errdefs.IsConflict(err) {
			return err
		}
		made, err := s.api.ContainerInspect(ctx, s.name, client.ContainerInspectOptions{})
		if errdefs.IsNotFound(err) { // the earlier try is still at it
			return far.Broken(err)
		}
		if err != nil {
			return err
		}
		s.id = made.Container.ID
		if !keeps(made.Container.HostConfig, host) {
			return fmt.Errorf("the engine dropped one of its limits: %s", strings.Join(warnings, " "))
		}
		return nil
	})
}

func keeps(got, want *container.HostConfig) bool {
	return got != nil && got.NanoCPUs == want.NanoCPUs && got.Memory == want.Memory && (want.MemorySwap == 0 || got.MemorySwap == want.MemorySwap) &&
		(want.PidsLimit == nil || got.PidsLimit != nil && *got.PidsLimit == *want.PidsLimit)
}
