package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// grace is how long after its deadline a command that has lost its supervisor is given up.
const grace = time.Minute

// withLedger locks the ledger, notes the commands that have ended, calls f unless it is nil, and starts the commands that wait.
func (g *group) withLedger(f func(*ledger) error) error {
	l, err := openLedger(g.dir, g.owns)
	if err != nil {
		return err
	}
	defer l.close()
	for name, r := range l.records {
		if r.running() {
			if err := g.collect(l, name, r); err != nil {
				return err
			}
		}
	}
	if f != nil {
		err = f(l)
	}
	g.dispatch(l)
	return err
}

// collect notes the end of a command, if that has come.
func (g *group) collect(l *ledger, name string, r record) error {
	held, err := l.held(name) // first, since the result is written before the lock is let go
	if err != nil {
		return err
	}
	result, err := os.ReadFile(l.path(name, resultFile))
	switch {
	case err == nil:
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case held && time.Since(r.Deadline) < grace:
		return nil
	default:
		result = []byte("was interrupted")
		r.Cut = true
	}
	r.Ended = time.Now()
	if len(result) > 0 {
		r.Failure = g.quote(r.Command+" "+string(result), l.stderr(name))
		g.log.Warn("a command failed", "instance", name, "error", r.Failure)
	}
	if r.Command == create && (r.Failure == "" || r.Cut) {
		r.Due = r.Ended.Add(g.lag)
	}
	if r.Doomed {
		r = record{Command: remove, Due: r.Due}
	}
	return l.save(name, r)
}

// dispatch starts what waits, as far as there is room. Deletes go first, since they free quota.
func (g *group) dispatch(l *ledger) {
	room := g.Concurrency
	for _, r := range l.records {
		if r.running() {
			room--
		}
	}
	for _, command := range []string{remove, create} {
		for name, r := range l.records {
			if room <= 0 || g.shutDown.Load() {
				return
			}
			if r.waiting() && r.Command == command {
				room--
				if err := g.launch(l, name, r); err != nil {
					g.log.Warn("a command could not be started", "instance", name, "command", command, "error", err)
				}
			}
		}
	}
}

// launch records that a command runs before it does, so that no crash can have it run twice.
func (g *group) launch(l *ledger, name string, r record) error {
	stderr, err := l.newStderr(name)
	if err != nil {
		return err
	}
	defer stderr.Close()
	r.Deadline = time.Now().Add(g.timeout)
	if err := l.save(name, r); err != nil {
		return err
	}
	script := g.Create
	if r.Command == remove {
		script = g.Delete
	}
	cmd := exec.Command("/proc/self/exe", superviseArg, g.Timeout, l.path(name, resultFile), script)
	cmd.Args[0] = os.Args[0]
	cmd.Env = g.environment(name)
	cmd.Stderr = stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		r.Ended = time.Now()
		r.Failure = fmt.Sprintf("%s could not be started: %v", r.Command, err)
		return errors.Join(err, l.save(name, r))
	}
	go func() { // it ends with the command or the plugin
		_ = cmd.Wait()
		if err := g.withLedger(nil); err != nil {
			g.log.Warn("the end of a command could not be noted", "instance", name, "error", err)
		}
	}()
	return nil
}
