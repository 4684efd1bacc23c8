package shim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// container has an OCI runtime start guest.Init, which starts the job.
type container struct {
	*shim
	config *control.Container
	main   atomic.Int64      // the host's process that stands for the container
	seen   sandbox.Obstacles // at a start that failed
	// busy is shared by execs and exclusive to a checkpoint, which could not hold them.
	busy sync.RWMutex
}

func (c *container) path(name string) string { return filepath.Join(c.config.Dir, name) }

func (c *container) prepare(group *cgroup.Paths) error {
	c.job.contained = true
	c.job.finishing = c.finishing
	stage := sandbox.Stage{
		Layers:  c.config.Layers,
		Changes: c.path(control.ChangesName),
		Scratch: c.path(control.ScratchName),
		Init:    c.path(control.InitName),
	}
	if c.config.PlacesItself {
		stage.Group = group
	}
	job := c.config.Job
	if err := errors.Join(os.MkdirAll(stage.Changes, 0o755), os.Mkdir(stage.Scratch, 0o700), job.PrepareNetwork()); err != nil {
		return err
	}
	binds, err := job.Stage(stage)
	if err != nil {
		return err
	}
	var spec map[string]json.RawMessage
	var mounts []any
	if err := errors.Join(json.Unmarshal(c.config.Spec, &spec), json.Unmarshal(spec["mounts"], &mounts)); err != nil {
		return err
	}
	for _, bind := range binds {
		mounts = append(mounts, bind)
	}
	spec["mounts"], err = json.Marshal(mounts)
	for path, text := range c.config.Files {
		err = errors.Join(err, os.WriteFile(path, []byte(text), 0o600))
	}
	job.Dir = ""
	job.Inputs = nil
	job.Hidden = nil
	job.Mounts = nil
	job.Isolated = false
	return errors.Join(err, writeJSON(control.SpecPath, spec),
		writeJSON(sharedPath(control.GuestName), control.Guest{
			Job:      job,
			Stdin:    c.launch.Stdin || c.launch.Terminal != nil,
			Terminal: c.launch.Terminal,
		}))
}

func sharedPath(name string) string { return sandbox.SharedDir + "/" + name }

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}

func (c *container) terminal() (stdio sandbox.Stdio, err error) {
	stdio.In, err = c.input.pipe(c.resize)
	if err == nil {
		stdio.Out, err = c.spool.pipe(control.Stdout)
	}
	stdio.Err = stdio.Out
	return stdio, err
}

func (c *container) resize(size control.Size) {
	if writeJSON(sharedPath(control.SizeName), size) == nil && c.main.Load() > 0 {
		_ = unix.Kill(int(c.main.Load()), unix.SIGWINCH)
	}
}

func (c *container) start(stdio sandbox.Stdio, begin func() error) (pid int, err error) {
	if c.config.Restore != nil {
		err = c.restore(stdio, begin)
	} else {
		err = c.run(stdio, begin)
	}
	if err != nil {
		return 0, err
	}
	pid = int(c.main.Load())
	if c.launch.Terminal != nil {
		_ = unix.Kill(pid, unix.SIGWINCH) // for a size that came meanwhile
	}
	return pid, nil
}

func (c *container) run(stdio sandbox.Stdio, begin func() error) error {
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return err
	}
	defer orders.Close()
	reports, theirReports, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()
	err = c.create(c.config.Run, []*os.File{stdio.In, stdio.Out, stdio.Err, theirOrders, theirReports})
	if err := errors.Join(err, theirOrders.Close(), theirReports.Close()); err != nil {
		return err
	}
	var report control.Report
	decoder := json.NewDecoder(reports)
	if decoder.Decode(&report) != nil {
		return errors.New("the container's pid 1 did not begin; jobd-shim must be linked statically")
	}
	if err := cmp.Or(c.limitPids(), begin()); err != nil {
		return err
	}
	// If it dies now, the job may have run, and how the container ends tells the rest.
	_, _ = orders.Write([]byte{'\n'})
	if decoder.Decode(&report) == nil && report.Exit != nil {
		c.seen = report.Exit.Obstacles
		return report.Exit.StartError
	}
	return nil
}

func (c *container) restore(stdio sandbox.Stdio, begin func() error) error {
	if err := cmp.Or(c.config.Job.Give(stdio), begin()); err != nil {
		return err
	}
	if err := c.create(c.config.Restore, []*os.File{stdio.In, stdio.Out, stdio.Err}); err != nil {
		return err
	}
	return c.limitPids()
}

// create runs a command that leaves the container to the shim, as an orphan.
func (c *container) create(command []string, files []*os.File) error {
	pid, err := c.startInside(command, files)
	var status unix.WaitStatus
	if err == nil { // the supervisor reaps nothing yet
		for _, err = unix.Wait4(pid, &status, 0, nil); errors.Is(err, unix.EINTR); {
			_, err = unix.Wait4(pid, &status, 0, nil)
		}
	}
	if err := cmp.Or(err, explain(command, status)); err != nil {
		return err
	}
	text, err := os.ReadFile(control.PidPath)
	pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	if pid < 2 {
		return fmt.Errorf("%s told no pid: %w", filepath.Base(command[0]), err)
	}
	c.main.Store(int64(pid))
	return nil
}

// startInside starts a command whose children must be born in the job's cgroup.
func (c *container) startInside(command []string, files []*os.File) (int, error) {
	entry, err := c.job.group.Entry()
	if err != nil {
		return 0, err
	}
	defer entry.Close()
	if c.config.PlacesItself {
		return sandbox.StartTool(command, toolEnvironment, files, cgroup.Entry{Tasks: entry.Tasks})
	}
	return sandbox.StartTool(command, toolEnvironment, files, entry)
}

// limitPids leaves the job all of its limit, beside the threads of the container's pid 1.
func (c *container) limitPids() error {
	if c.config.Pids == 0 {
		return nil
	}
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", c.main.Load())) // none if it has ended
	return c.job.group.LimitPids(c.config.Pids + int64(len(threads)))
}

func (c *container) conclude(exit *control.Exit, _ bool) {
	var told control.Exit
	data, err := os.ReadFile(sharedPath(control.ExitName))
	if err != nil {
		data, _ = os.ReadFile(sharedPath(control.LingerName))
	}
	switch {
	case exit.StartError != nil:
		exit.Obstacles = c.seen
	case json.Unmarshal(data, &told) == nil:
		exit.Code = told.Code
		exit.Signal = told.Signal
		exit.Obstacles = told.Obstacles
		exit.Leftovers = told.Leftovers
	case exit.OOM != nil || c.job.killed || exit.Signal == int(unix.SIGKILL): // and so were all in it
		exit.Code = 128 + int(unix.SIGKILL)
		exit.Signal = int(unix.SIGKILL)
	default:
		exit.Lost = true
		exit.Vanished = fmt.Sprintf("its container broke down (status %d)", exit.Code)
	}
}

func (c *container) exec(files control.Pipes) {
	c.busy.RLock()
	defer c.busy.RUnlock()
	lasting, theirs, err := os.Pipe()
	if err == nil {
		defer lasting.Close()
		_, _, err = c.job.others.start(func() (int, error) {
			if c.config.PlacesItself {
				return c.startInside(c.config.Exec, append(files[:], theirs))
			}
			return sandbox.StartTool(c.config.Exec, toolEnvironment, append(files[:], theirs), cgroup.Entry{}) // it only asks the sandbox
		})
		_ = theirs.Close()
	}
	if err != nil {
		files.Report(control.Report{Exit: &control.Exit{StartError: control.NewStartError(err)}})
	}
	files.Close()
	if err == nil {
		_, _ = lasting.Read(make([]byte, 1))
	}
}

// finishing reports whether the job has ended, and only its terminal's last output keeps the container.
func (c *container) finishing() bool {
	_, err := os.Stat(sharedPath(control.ExitName))
	if err == nil {
		c.spool.stopWaiting()
	}
	return err == nil
}

// save leaves the container paused if it succeeds, and running if not. The runtime is told to leave it
// running either way, since it would otherwise end it after a failure too.
func (c *container) save() (err error) {
	if !c.busy.TryLock() {
		return errors.New("a command of exec's is running in it")
	}
	defer func() {
		if err != nil {
			c.busy.Unlock()
		}
	}()
	saved := c.path(control.SavedName)
	if err := cmp.Or(os.RemoveAll(saved), os.Mkdir(saved, 0o700)); err != nil {
		return err
	}
	err = c.call(c.config.Pause)
	if err == nil && c.finishing() {
		err = errEnded
	} else if err == nil {
		err = c.call(c.config.Save)
		if err == nil {
			err = cmp.Or(syncDisk(saved), syncDisk(c.config.Job.Dir))
		}
	}
	if err != nil {
		_ = c.call(c.config.Resume) // which fails if it was not paused
		_ = os.RemoveAll(saved)
	}
	return err
}

func syncDisk(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}

// call runs a command of the runtime's, outside the job's limits.
func (c *container) call(command []string) error {
	forgetLogs()
	_, ended, err := c.job.others.start(func() (int, error) { return sandbox.StartTool(command, toolEnvironment, nil, cgroup.Entry{}) })
	if err != nil {
		return err
	}
	return explain(command, <-ended)
}
