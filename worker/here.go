package worker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Here makes an attempt its account's own work, as if a shell of that account had started it.
//
// The attempt then has no sandbox: it sees the host's processes, devices and files, may run setuid programs, and makes
// any system call. Its network and /tmp default to the host's. It keeps its cgroup and its trace, and [Config.Hidden]
// stays hidden from it where the worker has root. It needs the [Process] runtime, and takes no allow-list, private uid,
// mounts, devices or bridged network. It is the only kind of attempt that may run as root.
type Here struct {
	// Environ has NAME=VALUE for each variable, and need not be UTF-8. It lies beneath [Spec.Env].
	// The variables that an enclosing job was given are left out.
	Environ []string
	Umask   int
	// GID, which may be nil, is the job's primary group if its account belongs to that.
	GID *int
	// Rlimits has soft limits, of: core, memlock, nofile, stack. Each is cut to the worker's hard limit.
	Rlimits map[string]uint64
}

var rlimitResources = map[string]int{
	"core":    unix.RLIMIT_CORE,
	"memlock": unix.RLIMIT_MEMLOCK,
	"nofile":  unix.RLIMIT_NOFILE,
	"stack":   unix.RLIMIT_STACK,
}

// validateHere returns the first mistake in a spec's Here, or in what goes with that.
func (s *Spec) validateHere() error {
	if s.Here == nil {
		return nil
	}
	otherRuntime := s.Runtime != nil && s.Runtime.Name() != Process().Name()
	switch {
	case otherRuntime || s.Image != nil:
		return errors.New("a job with --here runs from the host's files, so it takes no image and no other runtime")
	case len(s.Mounts) > 0 || !s.Devices.empty() || !s.GPUs.empty():
		return errors.New("a job with --here sees all the files and devices that its account does, so it takes no --mount or --device")
	case s.Network == Bridged:
		return errors.New("a job with --here has the host's network or none, and no bridged one")
	case s.Allow != nil || s.PrivateUID != 0:
		return errors.New("a job with --here can be held to no allow-list or private uid")
	case s.Here.Umask < 0 || s.Here.Umask > 0o777:
		return fmt.Errorf("the umask %#o is not from 0 to 0777", s.Here.Umask)
	}
	for name := range s.Here.Rlimits {
		if _, known := rlimitResources[name]; !known {
			return fmt.Errorf("%.40q is none of the resource limits %s", name, strings.Join(slices.Sorted(maps.Keys(rlimitResources)), ", "))
		}
	}
	for _, variable := range s.Here.Environ {
		name, _, hasValue := strings.Cut(variable, "=")
		if name == "" || !hasValue || strings.ContainsRune(variable, 0) {
			return fmt.Errorf("the variable %.40q is not NAME=VALUE, or contains a NUL byte", name)
		}
	}
	return nil
}

// size returns how much of execve's room the variables take. It takes nil.
func (h *Here) size() (bytes int) {
	if h == nil {
		return 0
	}
	for _, variable := range h.Environ {
		bytes += len(variable) + stringOverhead
	}
	return bytes
}

// isJobVariable reports whether a variable is one that a worker, or its caller, gives each job anew.
func isJobVariable(name string) bool {
	suffix, isOurs := strings.CutPrefix(name, "JOB_")
	given := slices.Contains(ownVars, suffix) || slices.Contains([]string{"CPUS", "INDEX", "ITEM", "NUMBER", "ARRAY", "NODE", "SECRET_VARIABLES"}, suffix)
	return isOurs && (given || strings.HasPrefix(suffix, "VALUE_"))
}

// needsOwnMounts reports whether a job with Here needs a mount namespace. A job under another account than the
// worker's does, to reach its directory.
func (s *Spec) needsOwnMounts(runAs account) bool {
	return runAs.ids != nil || s.Network == Private || s.Tmp == Private
}

// checkHere refuses a spec that needs namespaces which the worker cannot make for it.
func (w *Worker) checkHere(spec *Spec, runAs account) error {
	isRoot := os.Geteuid() == 0
	switch {
	case spec.Here == nil && isRoot && w.host.Isolation != nil:
		return &FeatureError{Feature: "a sandbox", Cause: w.host.Isolation}
	case spec.Here == nil || !spec.needsOwnMounts(runAs):
		return nil
	case !isRoot: // a user namespace would hide the account's groups, and the owners of files
		return &FeatureError{Feature: "a private network or /tmp with --here", Cause: errNeedsRoot}
	case w.host.Isolation != nil:
		return &FeatureError{Feature: "another account", Cause: w.host.Isolation}
	}
	return nil
}

// applyHere turns the config of a sandboxed job into that of its account's own work.
func (l *launcher) applyHere(config *sandbox.Config) {
	here := l.spec.Here
	config.Isolated = false
	config.Here = &sandbox.Here{
		Umask:     here.Umask,
		Rlimits:   map[int]uint64{},
		OwnMounts: l.spec.needsOwnMounts(l.account),
		InputsDir: filepath.Join(l.home, inputsName),
	}
	for name, limit := range here.Rlimits {
		config.Here.Rlimits[rlimitResources[name]] = limit
	}

	delete(config.Env, "LANG")
	for _, variable := range here.Environ {
		name, value, _ := strings.Cut(variable, "=")
		sizedForEnclosingJob := sandbox.SizesThreads(name) && slices.Contains(here.Environ, sandbox.CPUsVariable+"="+value)
		switch {
		case isJobVariable(name) || sizedForEnclosingJob:
		case utf8.ValidString(variable):
			config.Env[name] = value
		default:
			delete(config.Env, name)
			config.Here.RawEnv = append(config.Here.RawEnv, []byte(variable))
		}
	}
	config.Env["PWD"] = cmp.Or(config.WorkDir, config.Dir)
}
