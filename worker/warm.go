package worker

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// bootTimeout bounds the making of a warm container.
const bootTimeout = time.Minute

// CanRunWarm reports whether a container that [Worker.KeepWarm] has made could take the spec. One that shows the job
// more than its image, its directory and its /tmp could not, nor could one with a network, whose settings would grow old.
func (s Spec) CanRunWarm() bool {
	isContainer := s.Image != nil && s.Runtime != nil && !s.Runtime.Capabilities().Remote
	showsMore := len(s.Mounts)+len(s.Inputs)+len(s.Secrets.Files) > 0 || !s.Devices.empty() || !s.GPUs.empty() || s.Tmp == Shared
	return isContainer && !showsMore && s.Network != Bridged && s.Network != Shared && s.Restore == ID{}
}

// shape is the same for two attempts if, and only if, each can run in a container that was made for the other.
type shape string

// shape returns all that is settled once a container has been made.
func (l *launcher) shape() shape {
	spec := &l.spec
	limits := spec.Limits
	limits.OutputBytes = 0
	limits.DiskBytes = 0
	text, _ := json.Marshal([]any{ //nolint:errchkjson // these are all plain values
		spec.Runtime.Name(), spec.Image.Layers, l.plan.Job.Image.User, l.plan.Job.Account, spec.Group,
		limits, l.manifest.OOMScore, l.manifest.isSandbox(),
	})
	return shape(text)
}

// warmContainer is a container whose pid 1 waits for a job. It is laid out as an attempt with a name of its own, which
// the job's attempt then takes over. It is never used twice.
type warmContainer struct {
	shape shape
	// The monitor only holds what has been opened. It is never started.
	*monitor
}

// newWarmLauncher plans a container in which a spec, and others of its shape, could run.
func newWarmLauncher(w *Worker, like Spec) (*launcher, error) {
	l, err := newLauncher(w, Spec{
		ID:             ID{Job: "warm-" + rand.Text(), Attempt: 1},
		Runtime:        like.Runtime,
		Image:          &Image{Layers: like.Image.Layers, User: like.Image.User, Command: []string{"-"}},
		IdleTimeout:    like.IdleTimeout,
		User:           like.User,
		RunAs:          like.RunAs,
		PrivateUID:     like.PrivateUID,
		Limits:         like.Limits,
		ReservesMemory: like.ReservesMemory,
		Group:          like.Group,
		Network:        like.Network,
	})
	if err != nil {
		return nil, err
	}
	l.manifest.AwaitsJob = true
	l.plan.Launch.Warm = true
	return l, nil
}

// bootWarm makes the container, and returns once that is ready.
func (l *launcher) bootWarm() (*warmContainer, error) {
	c := &warmContainer{shape: l.shape(), monitor: &monitor{worker: l.worker, attempt: newAttempt(l.id, l.home, l.manifest)}}
	if err := l.launch(c.monitor); err != nil {
		return nil, err
	}
	conn := c.attempt.shim.conn
	var report control.Report
	err := errors.Join(conn.socket.SetReadDeadline(time.Now().Add(bootTimeout)), conn.reports.Decode(&report), conn.socket.SetReadDeadline(time.Time{}))
	if err == nil && report.Exit != nil {
		err = report.Exit.StartError
	}
	if err != nil {
		c.discardWarm()
		return nil, fmt.Errorf("make a warm container: %w", err)
	}
	return c, nil
}

// discardWarm removes a warm container that has had no job, of this worker's or of an earlier one's.
func (m *monitor) discardWarm() {
	defer m.closeFiles()
	a := m.attempt
	a.shim.hangUp() // at which its shim kills it, and exits
	if a.manifest.Cgroup != nil {
		_ = a.manifest.Cgroup.Remove() // for a shim that is still making it; freeResources tries again
	}
	lockShared(m.root, 0)
	// The directory goes before the manifest does, since nothing else would ever remove it.
	if err := RemoveDir(a.home); err != nil {
		m.worker.log.Error("cannot remove a warm container's files", "error", err)
	}
	m.freeResources()
}

// findWarm gives the attempt a warm container, if one fits. The attempt then has that one's cgroup and runtime state.
func (l *launcher) findWarm() (err error) {
	if l.spec.WarmPool == "" || !l.spec.CanRunWarm() || !onOneMount(l.spec.Dir, string(l.worker.dir)) {
		return nil
	}
	c := l.worker.warm.take(l.spec.WarmPool, l.shape())
	if c == nil {
		return nil
	}
	l.name = c.attempt.id.String()
	l.manifest.Cgroup = c.attempt.manifest.Cgroup
	l.manifest.RuntimeDir = c.attempt.manifest.RuntimeDir
	l.manifest.Warm = true
	l.plan, err = l.newPlan()
	if err != nil {
		c.discardWarm()
		return err
	}
	l.warm = c
	return nil
}

// onOneMount reports whether a job's directory, unless it has none, can be swapped for one in the worker's.
func onOneMount(jobDir, workerDir string) bool {
	if jobDir == "" {
		return true
	}
	var job, worker unix.Statx_t
	err := errors.Join(
		unix.Statx(unix.AT_FDCWD, jobDir, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &job),
		unix.Statx(unix.AT_FDCWD, workerDir, 0, unix.STATX_MNT_ID, &worker),
	)
	return err == nil && job.Mnt_id == worker.Mnt_id && job.Dev_minor == worker.Dev_minor && job.Mode&unix.S_IFMT == unix.S_IFDIR
}

// takeOverWarm is [launcher.setUp] for an attempt that has a warm container. At each step, a later worker finds the
// container under one name or the other, and the job has not begun.
func (l *launcher) takeOverWarm(m *monitor) error {
	c := l.warm
	dir := l.worker.dir
	err := writeJSON(dir.manifest(l.id), l.manifest)
	if err == nil {
		err = unix.Rename(c.attempt.home, l.home) // which replaces the empty directory
	}
	if err != nil {
		c.discardWarm()
		return err
	}
	m.root = c.root
	m.process = c.process
	m.attempt.shim.conn = c.attempt.shim.conn
	if err := os.Remove(dir.manifest(c.attempt.id)); err != nil {
		return err
	}
	if l.spec.Dir != "" {
		if err := moveInPlaceOf(filepath.Join(l.home, filesName), l.spec.Dir); err != nil {
			return err
		}
	}
	m.beginTrace()
	return l.giveJobDir()
}

// moveInPlaceOf gives an empty directory, which a container has mounted, the content, the mode and the path of another.
func moveInPlaceOf(mounted, dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(dir, entry.Name()), filepath.Join(mounted, entry.Name())))
	}
	return errors.Join(err, os.Chmod(mounted, info.Mode().Perm()), unix.Rename(mounted, dir))
}
