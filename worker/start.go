package worker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/trace"
)

func errStartedTwice(id ID) error {
	return fmt.Errorf("%w: %v has been started before", ErrTransition, id)
}

// Start launches an attempt, and returns as soon as its shim has it; [Attempt.Changed] tells when
// it runs. After an error nothing ran and nothing is left. A program that turns out to be missing
// is no error here: the attempt ends with [StartFailed].
func (w *Worker) Start(spec Spec) (*Attempt, error) {
	account, err := w.check(&spec)
	if err != nil {
		return nil, err
	}
	a := w.newAttempt(cmp.Or(spec.ID, ID{rand.Text(), 1}))
	can := spec.Runtime.Capabilities()
	a.manifest = manifest{
		Version:     control.Version,
		OutputLimit: spec.Limits.OutputBytes,
		Timeout:     spec.Timeout,
		Group:       spec.Group.Name,
		Dir:         spec.Dir,
		Stdin:       spec.Stdin || spec.Terminal != nil,
		Note:        spec.Note,
		Runtime:     spec.Runtime.Name(),
		Can:         can,
		Bridged:     spec.Network == Bridged && !can.Remote,
		MemoryLimits: [...]int64{
			control.JobLevel:    spec.Limits.MemoryBytes,
			control.GroupLevel:  spec.Group.Totals.MemoryBytes,
			control.WorkerLevel: w.totals.MemoryBytes,
		},
	}
	if can.Checkpoint && account.ids != nil {
		a.manifest.SharesFiles = len(spec.Mounts) > 0 || spec.Tmp == Shared
		a.manifest.Confinement = confinement(account, spec.Limits)
	}
	var old *Attempt
	if spec.Restore != (ID{}) {
		old, err = a.findCheckpoint(&spec)
		if err != nil {
			return nil, err
		}
	}
	a.manifest.ShowsLimits = old == nil || old.manifest.ShowsLimits
	if w.cgroups != nil && !can.Remote {
		a.manifest.Cgroup = new(w.cgroups.Jobs().Child(groupDir(spec.Group.Name)).Child(a.id.String()))
	}
	plan, err := a.plan(&spec, account)
	if err != nil {
		return nil, err
	}
	a.manifest.Litter = plan.Litter
	if spec.Image != nil {
		a.manifest.Image = spec.Image.Digest
	}
	if _, err := os.Lstat(a.home); err == nil {
		return nil, errStartedTwice(a.id)
	}
	if err := w.register(a); err != nil {
		return nil, err
	}
	if err := a.launch(plan, &spec, old); err != nil {
		a.finish(record{Report: control.Report{Exit: &control.Exit{StartError: &control.StartError{Message: err.Error()}}}})
		close(a.connected)
		w.release(a)
		return nil, err
	}
	close(a.connected)
	a.startSampling()
	go a.supervise()
	return a, nil
}

func (a *Attempt) plan(spec *Spec, account account) (*driver.Plan, error) {
	isolated := a.worker.host.Isolation == nil
	command := spec.command()
	plan := &driver.Plan{
		Job: sandbox.Config{
			Program: command[0],
			Args:    command[1:],
			WorkDir: spec.WorkDir,
			Account: account.ids,
			Allow:   spec.Allow,
			Linger:  a.worker.lingerFor(spec),
			Env: map[string]string{
				"PATH":        control.SystemPath,
				"LANG":        "C.UTF-8",
				"JOB_ID":      a.id.Job,
				"JOB_ATTEMPT": strconv.Itoa(a.id.Attempt),
			},
			Isolated:       isolated,
			Dir:            a.Dir(),
			Inputs:         spec.Inputs,
			Hidden:         a.worker.hidden,
			PrivateTmp:     isolated && spec.Tmp != Shared,
			PrivateNetwork: isolated && spec.Network != Shared,
			Bridged:        spec.Network == Bridged,
		},
		Home:        account.home,
		Name:        a.id.String(),
		Dir:         a.home,
		CPUs:        spec.Limits.CPUs,
		MemoryBytes: spec.Limits.MemoryBytes,
		Pids:        spec.Limits.Pids,
		GPUs:        !spec.GPUs.empty(),
		Restore:     spec.Restore != ID{},
		Launch: control.Launch{
			Version:     control.Version,
			Cgroup:      a.manifest.Cgroup,
			Timeout:     spec.Timeout,
			Grace:       DefaultGrace,
			Lease:       leaseOn(control.Uptime, spec.Lease),
			BootLease:   leaseOn(control.BootTime, spec.Lease),
			OutputLimit: spec.Limits.OutputBytes,
			MergeStderr: spec.MergeStderr,
			HoldOutput:  spec.HoldOutput,
			Stdin:       spec.Stdin,
			Terminal:    (*control.Size)(spec.Terminal),
		},
	}
	plan.Hooks = spec.surround(&plan.Job)
	if spec.Image != nil {
		plan.Layers = spec.Image.Layers
	}
	if spec.Terminal != nil {
		plan.Job.Env["TERM"] = sandbox.TerminalType
	}
	if len(spec.Inputs) > 0 {
		plan.Job.Env["JOB_INPUTS"] = sandbox.InputsDir
	}
	maps.Copy(plan.Job.Env, spec.Env)
	for name, value := range spec.Vars {
		plan.Job.Env["JOB_"+name] = value
	}
	sandbox.AddDefaults(plan.Job.Env, account.name, spec.Limits.CPUs, runtime.NumCPU())
	plan.ShowsLimits = a.manifest.ShowsLimits
	if a.manifest.Cgroup != nil && plan.ShowsLimits {
		plan.Job.ListedCgroups = a.worker.cgroups.Listed
	}
	plan.Shim.Setsid = true // so that a terminal's signals to the worker miss it
	if a.manifest.Can.Remote {
		if err := a.planRemote(plan, spec); err != nil {
			return nil, err
		}
	}
	return plan, driver.Open(spec.Runtime)(plan)
}

// launch makes what the attempt needs, in an order that lets a later worker clean up after a crash
// at any point.
func (a *Attempt) launch(plan *driver.Plan, spec *Spec, old *Attempt) (err error) {
	w := a.worker
	if err := os.Mkdir(a.home, 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			if a.conn != nil { // its shim then exits
				_ = a.conn.socket.Close()
			}
			a.stopTracing()
			a.freeResources()
			a.closeFiles()
			err = errors.Join(err, os.RemoveAll(a.home))
		}
	}()
	a.root, err = os.OpenRoot(a.home)
	if err != nil {
		return err
	}
	stderr, err := control.ReserveRecord(a.root)
	if err != nil {
		return err
	}
	defer stderr.Close()
	if err := errors.Join(writeJSON(w.livePath(a.id), a.manifest), a.makeFiles(plan.Job.Account)); err != nil {
		return err
	}
	if plan.Launch.Container != nil {
		if err := a.makeContainer(old); err != nil {
			return err
		}
	}
	if a.manifest.Cgroup != nil {
		spec.Limits.Pids = plan.Pids
		if err := w.createCgroup(*a.manifest.Cgroup, spec); err != nil {
			return err
		}
		a.startTracing(trace.NewJournal(a.root, a.publishTrace), true)
	}
	if err := a.engageShim(plan, stderr); err != nil {
		return err
	}
	if a.manifest.Bridged {
		if err := a.attach(&plan.Launch); err != nil {
			return err
		}
	}
	a.conn.send(plan.Launch) // if the shim has died, supervise finds out
	return nil
}

// makeFiles gives the job its directory. No job has had that yet, so walking it is safe.
func (a *Attempt) makeFiles(owner *sandbox.Account) error {
	if a.manifest.Dir == "" {
		if err := a.root.Mkdir(filesName, 0o700); err != nil {
			return err
		}
	}
	return filepath.WalkDir(a.Dir(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || owner == nil {
			return err
		}
		return os.Lchown(path, owner.UID, owner.GID)
	})
}

// engageShim takes the lock and makes the socket before the shim has the attempt, so there is no
// moment at which a live shim looks dead or cannot be reached.
func (a *Attempt) engageShim(plan *driver.Plan, stderr *os.File) error {
	dir, err := a.root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return err
	}
	listener, err := listen(dir)
	if err != nil {
		return err
	}
	defer listener.Close()
	shim, err := a.worker.obtainShim(plan.Shim, [...]*os.File{
		control.HandedDir:      dir,
		control.HandedListener: listener,
		control.HandedStderr:   stderr,
	})
	if err == nil {
		a.shim = shim.process
		a.conn = newShimConn(shim.socket)
	}
	return err
}
