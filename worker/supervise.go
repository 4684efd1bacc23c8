package worker

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/ringlog"
	"github.com/jobd/jobd/worker/internal/trace"
)

// supervise follows the shim to the attempt's end, or until the worker closes.
func (a *Attempt) supervise() {
	defer a.worker.release(a)
	defer a.closeFiles()
	final := record{Report: a.follow()}
	ended := final.Exit != nil || a.outliveShim()
	a.stopSampling()
	if !ended {
		a.stopTracing()
		return
	}
	if final.Exit == nil {
		final = a.salvage()
	}
	a.conclude(final)
	a.freeResources()
}

// follow publishes the shim's reports until the last one, or until the connection ends.
func (a *Attempt) follow() control.Report {
	for a.conn != nil {
		var report control.Report
		if a.conn.reports.Decode(&report) != nil {
			break
		}
		a.worker.written.Add(max(0, report.Output.End-a.view.Get().Output.End))
		if report.Exit != nil {
			return report
		}
		a.publish(record{Report: report})
	}
	return control.Report{}
}

// outliveShim waits for a shim that no longer reports to exit. It reports false if the worker closes first.
func (a *Attempt) outliveShim() bool {
	if !shimLives(a.root) {
		return true
	}
	select {
	case <-a.detached:
		return false
	default:
	}
	gone := make(chan struct{})
	go func() { // it cannot be interrupted, but ends with the shim
		lockShared(a.root, 0)
		close(gone)
	}()
	select {
	case <-gone:
		return true
	case <-a.detached:
		return false
	}
}

func shimLives(dir *os.Root) bool { return !lockShared(dir, unix.LOCK_NB) }

// lockShared takes and drops the lock that a shim holds for its life. It reports false if that would block.
func lockShared(root *os.Root, flags int) bool {
	dir, err := root.Open(".")
	if err != nil {
		return true
	}
	defer dir.Close()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), unix.LOCK_SH|flags)
	}
	return !errors.Is(err, unix.EWOULDBLOCK)
}

// salvage returns the result of an attempt whose shim is gone: what the shim recorded, or Lost.
func (a *Attempt) salvage() record {
	var found record
	if err := control.ReadRecord(a.root, &found); err != nil {
		a.worker.log.Error("cannot read an attempt's record", "attempt", a.id, "error", err)
		found = record{Report: control.Report{StartedAt: time.Now().UnixNano()}} // it may have run
	}
	if found.Exit != nil {
		stop := a.forced.Load()
		if stop != nil && found.Stopping == "" && found.Exit.Signal == int(unix.SIGKILL) {
			found.Stopping = stop.Cause
		}
		return found
	}
	found.Version = control.Version
	found.Exit = &control.Exit{Lost: true, At: time.Now().UnixNano()}
	if group := a.manifest.Cgroup; group != nil {
		if err := group.Remove(); err != nil {
			a.worker.log.Error("cannot end a lost attempt's processes", "attempt", a.id, "error", err)
		}
	}
	stored, err := ringlog.Log{Dir: a.root, Name: control.OutputName}.Recover()
	found.Output = a.view.Get().Output
	if stored.End > found.Output.End {
		found.Output = stored
	}
	a.worker.log.Warn("a shim vanished", "attempt", a.id, "stderr", control.LastWords(a.root), "log_error", err)
	return found
}

// conclude adds what only the worker knows to the result, stores it and shows it.
func (a *Attempt) conclude(final record) {
	if final.Manifest.Version == 0 { // or an earlier worker got this far
		if scope := a.network.Load(); scope != nil {
			final.Network = new(scope.Network())
		}
		a.stopTracing()
		final.Manifest = a.manifest
		final.Trace = a.journal.Get()
		err := control.WriteRecord(a.root, final)
		if err == nil && final.Stopping == control.Checkpointed { // a restore needs it
			err = control.SyncRecord(a.root)
		}
		if err != nil {
			a.worker.log.Error("cannot complete an attempt's record", "attempt", a.id, "error", err)
		}
	}
	a.stopTracing()
	a.finish(final)
}

// startTracing has no error, since outcomes never depend on the trace.
func (a *Attempt) startTracing(journal *trace.Journal, fromStart bool) {
	a.events = journal
	if a.worker.tracer == nil || a.manifest.Cgroup == nil || !a.manifest.Can.Tracing {
		return
	}
	var err error
	a.scope, err = a.worker.tracer.Watch(a.manifest.Cgroup.Unified, journal)
	if err != nil {
		a.worker.log.Warn("cannot trace an attempt", "attempt", a.id, "error", err)
		journal.Interrupt()
	} else if fromStart {
		a.network.Store(a.scope)
	}
}

func (a *Attempt) stopTracing() {
	a.network.Store(nil)
	if a.scope != nil {
		a.scope.Close()
		a.scope = nil
	}
	if a.events != nil {
		a.events.Close()
	}
}

// freeResources removes the cgroup, waits for the shim, and removes what that was using. What it
// cannot remove stays listed for the next worker.
func (a *Attempt) freeResources() {
	var err error
	if group := a.manifest.Cgroup; group != nil {
		err = group.Remove()
	}
	if a.shim != nil {
		_, _ = a.shim.Wait() // its exit status says nothing of the job's
		a.shim = nil
	} else if a.root != nil {
		lockShared(a.root, 0)
	}
	if a.manifest.Bridged {
		err = errors.Join(err, a.worker.detach(a.id))
	}
	if a.manifest.Can.Images {
		err = errors.Join(err, a.removeContainer())
	}
	if err == nil {
		err = os.Remove(a.worker.livePath(a.id))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.worker.log.Error("cannot clean up after an attempt", "attempt", a.id, "error", err)
	}
}

func (a *Attempt) closeFiles() {
	if a.conn != nil {
		_ = a.conn.socket.Close()
	}
	if a.shim != nil {
		_ = a.shim.Release()
	}
	if a.root != nil {
		_ = a.root.Close()
	}
}
