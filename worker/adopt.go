package worker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/trace"
)

// adoptWait bounds how long New waits to hear from the shims that it adopts, which may be frozen.
const adoptWait = 5 * time.Second

// adoptAll takes over what earlier workers left. One unreadable attempt does not hold up the rest.
func (w *Worker) adoptAll() error {
	entries, err := os.ReadDir(w.liveDir())
	if err != nil {
		return err
	}
	var heard []<-chan struct{}
	for _, entry := range entries {
		id, ok := parseID(entry.Name())
		if !ok {
			continue
		}
		a := w.newAttempt(id)
		heard = append(heard, a.Changed())
		if err := a.adopt(); err != nil {
			w.log.Error("cannot adopt an attempt", "attempt", id, "error", err)
			heard = heard[:len(heard)-1]
		}
	}
	tooLong := time.After(adoptWait)
	for _, changed := range heard {
		select {
		case <-changed:
		case <-tooLong:
			return nil
		}
	}
	return nil
}

func (a *Attempt) adopt() (err error) {
	w := a.worker
	a.manifest, err = w.readManifest(a.id)
	if errors.Is(err, errNewer) {
		return err
	}
	if err != nil { // its shim may be well, so go on without
		w.log.Error("cannot read an attempt's manifest", "attempt", a.id, "error", err)
	}
	a.root, err = os.OpenRoot(a.home)
	if err != nil {
		a.freeResources()
		return err
	}
	if dir, err := a.root.Open("."); err == nil {
		a.conn, err = dial(dir)
		if err != nil && shimLives(a.root) {
			w.log.Error("cannot reach a shim: its job's output will show when it ends, and a stop will kill it", "attempt", a.id, "error", err)
			var last record
			_ = control.ReadRecord(a.root, &last) // salvage reads it again
			a.publish(record{Report: control.Report{StartedAt: last.StartedAt}})
		}
		_ = dir.Close()
	}
	close(a.connected)
	if w.tracer != nil && a.manifest.Can.Tracing {
		journal, err := trace.ResumeJournal(a.root, a.publishTrace)
		if err != nil {
			w.log.Error("cannot read an attempt's trace", "attempt", a.id, "error", err)
		} else if a.events = journal; a.conn != nil {
			a.startTracing(journal, false)
		}
	}
	if err := w.register(a); err != nil {
		return err
	}
	a.startSampling()
	go a.supervise()
	return nil
}

// load opens an attempt that is no longer live.
func (w *Worker) load(id ID) (_ *Attempt, err error) {
	a := w.newAttempt(id)
	a.root, err = os.OpenRoot(w.attemptDir(id))
	if !id.valid() || errors.Is(err, fs.ErrNotExist) {
		a.closeFiles()
		return nil, fmt.Errorf("%w: %v", ErrNotFound, id)
	}
	if err != nil {
		return nil, err
	}
	defer a.closeFiles()
	var found record
	if err := control.ReadRecord(a.root, &found); err != nil {
		return nil, err
	}
	if err := checkVersion(found.Version); err != nil {
		return nil, fmt.Errorf("%v: %w", id, err)
	}
	if found.Exit == nil {
		if _, err := os.Stat(w.livePath(id)); err == nil {
			return nil, fmt.Errorf("%v may be running, but not under this worker: %w", id, ErrClosed)
		}
		found = a.salvage() // a power cut took its manifest
	}
	a.recall(found)
	return a, nil
}

// recall makes an attempt one that ended long ago.
func (a *Attempt) recall(final record) {
	a.manifest = final.Manifest
	a.manifest.Cgroup = nil // it is gone
	close(a.connected)
	a.finish(final)
	close(a.released)
}
