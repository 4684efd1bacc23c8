package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/trace"
)

// Host tells what a worker found that it can do.
type Host struct {
	// Cgroups is "v2", "hybrid" or "none".
	Cgroups string
	// RunAs is the account that jobs run as by default: nobody, or without root the worker's own.
	RunAs string

	// Each of these is nil if the feature works, and otherwise says why it does not.
	Isolation, Tracing                        error
	CPULimit, MemoryLimit, IOLimit, PidsLimit error
}

// Host returns what this host can enforce.
func (w *Worker) Host() Host { return w.host }

// Check returns the [ErrInvalid], [ErrNotAllowed] or [ErrUnsupported] that [Worker.Start] would refuse spec with.
func (w *Worker) Check(spec Spec) error {
	_, err := w.check(&spec)
	return err
}

func (w *Worker) check(spec *Spec) (account, error) {
	if spec.Runtime == nil {
		spec.Runtime = Process()
	}
	err := spec.Check()
	if err != nil {
		return account{}, err
	}
	if spec.Runtime.Capabilities().Remote {
		if _, err := w.findRemote(spec.Runtime); err != nil {
			return account{}, err
		}
		return w.account(cmp.Or(spec.RunAs, w.host.RunAs))
	}
	if spec.Allow != nil && spec.Image == nil && os.Geteuid() != 0 {
		return account{}, fmt.Errorf("%w an allow-list without root", ErrUnsupported)
	}
	health, err := spec.Runtime.Probe(context.Background())
	if err != nil {
		return account{}, err
	}
	if spec.Restore != (ID{}) && !health.Capabilities.Checkpoint {
		return account{}, &CapabilityError{spec.Runtime.Name(), "checkpoint"}
	}
	var noRoot, noCgroups, noBridge error
	if os.Geteuid() != 0 {
		noRoot = errors.New("it needs root")
	} else if w.cgroups == nil {
		noCgroups = w.host.PidsLimit
	}
	if spec.Network == Bridged {
		noBridge = w.checkBridge()
	}
	totals := spec.Group.Totals
	for _, feature := range []struct {
		name    string
		wanted  bool
		missing error
	}{
		{"a CPU limit", spec.Limits.CPUs > 0 || totals.CPUs > 0, w.host.CPULimit},
		{"a memory limit", spec.Limits.MemoryBytes > 0 || totals.MemoryBytes > 0, w.host.MemoryLimit},
		{"an I/O limit", spec.Limits.IOBytesPerSecond > 0, w.host.IOLimit},
		{"a pids limit", spec.Limits.Pids > 0 || totals.Pids > 0, w.host.PidsLimit},
		{"a private network", spec.Network == Private, w.host.Isolation},
		{"read-only inputs", len(spec.Inputs) > 0, w.host.Isolation},
		{"a bridged network", spec.Network == Bridged, noBridge},
		{"a container", spec.Image != nil, noCgroups},
		{"devices", !spec.Devices.empty() || !spec.GPUs.empty(), noRoot},
		{"mounts", len(spec.Mounts) > 0, w.host.Isolation},
		{"a private /tmp", spec.Tmp == Private, w.host.Isolation},
	} {
		if feature.wanted && feature.missing != nil {
			return account{}, fmt.Errorf("%w %s: %w", ErrUnsupported, feature.name, feature.missing)
		}
	}
	return w.account(cmp.Or(spec.RunAs, w.host.RunAs))
}

// probeHost tries each feature, and keeps those that work.
func (w *Worker) probeHost(config Config) error {
	w.host = Host{Cgroups: "none", RunAs: ownAccountName(), Isolation: w.probeIsolation()}
	if w.host.Isolation != nil && os.Geteuid() == 0 {
		return fmt.Errorf("as root, jobs run only in namespaces, which this host refuses; grant CAP_SYS_ADMIN or run without root: %w", w.host.Isolation)
	}
	if err := w.openCgroups(config.CgroupParent); err != nil {
		if config.CgroupParent != "" {
			return err
		}
		h := &w.host
		err = fmt.Errorf("no cgroups: %w", err)
		h.CPULimit = err
		h.MemoryLimit = err
		h.IOLimit = err
		h.PidsLimit = err
		h.Tracing = err
		return nil
	}
	w.host.Cgroups = "v2"
	if w.cgroups.Hybrid() {
		w.host.Cgroups = "hybrid"
	}
	missing := w.cgroups.Missing
	w.host.CPULimit = missing[cgroup.CPU]
	w.host.MemoryLimit = missing[cgroup.Memory]
	w.host.PidsLimit = missing[cgroup.Pids]
	w.host.IOLimit = missing[cgroup.IO]
	if w.host.IOLimit == nil {
		w.disks, w.host.IOLimit = cgroup.Disks(w.dir)
		if w.host.IOLimit == nil {
			w.host.IOLimit = w.cgroups.CountIO(w.disks)
		}
	}
	if config.NoTracing {
		w.host.Tracing = errors.New("tracing is turned off")
	} else if w.tracer, w.host.Tracing = trace.New(); errors.Is(w.host.Tracing, os.ErrPermission) && os.Geteuid() != 0 {
		w.host.Tracing = errors.New("eBPF needs root")
	}
	return nil
}

func (w *Worker) probeIsolation() error {
	probe := exec.Command(w.shim, "probe", w.dir)
	probe.SysProcAttr = &syscall.SysProcAttr{}
	sandbox.Namespaces(probe.SysProcAttr, true)
	output, err := probe.CombinedOutput()
	if err != nil {
		return fmt.Errorf("no namespaces: %s", cmp.Or(string(bytes.TrimSpace(output)), err.Error()))
	}
	return nil
}

// Counters are sums over all attempts, since the worker was opened.
type Counters struct {
	// OutputBytes includes what an adopted attempt had written before.
	OutputBytes int64
	// DroppedEvents came faster than they could be stored.
	DroppedEvents int64
}

// Counters returns them as they are now.
func (w *Worker) Counters() Counters {
	counters := Counters{OutputBytes: w.written.Load()}
	if w.tracer != nil {
		counters.DroppedEvents = w.tracer.Dropped.Load()
	}
	return counters
}
