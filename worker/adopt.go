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

// adoptTimeout bounds how long New waits to hear from the shims that it adopts, which may be frozen.
const adoptTimeout = 5 * time.Second

// adoptAll takes over the attempts that earlier workers left. One that is unreadable does not hold up the rest.
func (w *Worker) adoptAll() error {
	entries, err := os.ReadDir(w.dir.live())
	if err != nil {
		return err
	}
	var firstReports []<-chan struct{}
	for _, entry := range entries {
		id, ok := parseID(entry.Name())
		if !ok {
			continue
		}
		reported, err := w.adopt(id)
		if err != nil {
			w.log.Error("cannot adopt an attempt", "attempt", id, "error", err)
			continue
		}
		firstReports = append(firstReports, reported)
	}
	timeout := time.After(adoptTimeout)
	for _, reported := range firstReports {
		select {
		case <-reported:
		case <-timeout:
			return nil
		}
	}
	return nil
}

// adopt takes over one attempt. The channel is closed once its state is known.
func (w *Worker) adopt(id ID) (<-chan struct{}, error) {
	found, err := readManifest(w.dir.manifest(id))
	if errors.Is(err, errNewer) {
		return nil, err
	}
	if err != nil { // the shim may be well, so go on without the manifest
		w.log.Error("cannot read an attempt's manifest", "attempt", id, "error", err)
	}
	a := newAttempt(id, w.dir.attempt(id), found)
	reported := a.Changed()
	m := &monitor{worker: w, attempt: a}
	m.root, err = os.OpenRoot(a.home)
	if err != nil {
		m.freeResources()
		return nil, err
	}
	if found.AwaitsJob {
		m.discardWarm()
		close(a.done)
		return a.done, nil
	}
	m.reconnect()
	m.resumeTracing()
	if err := w.live.register(a); err != nil {
		return nil, err
	}
	m.start()
	return reported, nil
}

// reconnect connects to a shim that an earlier worker started, if it still runs.
func (m *monitor) reconnect() {
	a := m.attempt
	defer a.shim.setReady()
	dir, err := m.root.Open(".")
	if err != nil {
		return
	}
	defer dir.Close()
	a.shim.conn, err = dial(dir)
	if err == nil || !shimLives(m.root) {
		return
	}
	m.worker.log.Error("cannot reach a shim: its job's output will show when it ends, and a stop will kill it", "attempt", a.id, "error", err)
	var last record
	_ = control.ReadRecord(m.root, &last) // salvage reads it again, and logs any error
	a.publish(record{Report: control.Report{StartedAt: last.StartedAt}})
}

// resumeTracing goes on with an adopted attempt's journal, after a gap.
func (m *monitor) resumeTracing() {
	a := m.attempt
	if m.worker.tracer == nil || !a.manifest.Can.Tracing {
		return
	}
	journal, err := trace.ResumeJournal(m.root, a.journal.Set)
	if err != nil {
		m.worker.log.Error("cannot read an attempt's trace", "attempt", a.id, "error", err)
		return
	}
	m.journal = journal
	if a.shim.conn != nil {
		m.startTracing()
	}
}

// load opens an attempt that is no longer live.
func (w *Worker) load(id ID) (*Attempt, error) {
	notFound := fmt.Errorf("%w: %v", ErrNotFound, id)
	if !id.valid() {
		return nil, notFound
	}
	home := w.dir.attempt(id)
	root, err := os.OpenRoot(home)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound
	}
	if err != nil {
		return nil, err
	}
	defer root.Close()

	var found record
	if err := control.ReadRecord(root, &found); err != nil {
		return nil, err
	}
	if err := checkVersion(found.Version); err != nil {
		return nil, fmt.Errorf("%v: %w", id, err)
	}
	if found.Exit != nil {
		return endedAttempt(id, home, found), nil
	}
	if _, err := os.Stat(w.dir.manifest(id)); err == nil {
		return nil, fmt.Errorf("%v may be running, but not under this worker: %w", id, ErrClosed)
	}
	// It has neither an exit nor a manifest, so a power cut took both.
	m := &monitor{worker: w, attempt: newAttempt(id, home, manifest{}), root: root}
	return endedAttempt(id, home, m.salvage()), nil
}
