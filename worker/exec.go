package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// ExecSpec describes a command to run inside an attempt, as its account and under its limits. The
// fields are as in [Spec]. Env is added to the attempt's, and WorkDir defaults to the attempt's.
type ExecSpec struct {
	Program  string
	Args     []string
	Env      map[string]string
	WorkDir  string
	Allow    []string
	Stdin    bool
	Terminal *TerminalSize
}

// Exec is a command that runs inside an attempt. Its output is not stored, so it waits to be read.
type Exec struct {
	// Stdin is nil unless the spec asked for it or for a terminal. Closing it sends a terminal Ctrl-D.
	Stdin io.WriteCloser
	// Stdout and Stderr end when the command has, and all that it wrote has been read.
	Stdout, Stderr io.Reader

	ours    control.Pipes
	sending sync.Mutex
	done    chan struct{}
	status  Status // these two are set before done is closed
	err     error
}

// Exec starts a command inside an attempt that is [Started]; otherwise that is an [ErrTransition].
// The command is killed by [Exec.Close], which must be called, by the attempt's end and by this process's.
func (a *Attempt) Exec(spec ExecSpec) (_ *Exec, err error) {
	if err := a.checkExec(&spec); err != nil {
		return nil, err
	}
	e := &Exec{done: make(chan struct{})}
	var theirs control.Pipes
	defer func() {
		theirs.Close()
		if err != nil {
			e.ours.Close()
		}
	}()
	for i := range theirs {
		e.ours[i], theirs[i], err = os.Pipe()
		if err != nil {
			return nil, err
		}
		if i == control.ExecStdin || i == control.ExecOrders {
			e.ours[i], theirs[i] = theirs[i], e.ours[i]
		}
	}
	if err := a.conn.sendFiles(control.Command{Exec: true}, theirs[:]); err != nil {
		return nil, fmt.Errorf("%w: %v has just ended", ErrTransition, a.id)
	}
	e.Stdout, e.Stderr = &execOutput{pipe: e.ours[control.ExecStdout]}, &execOutput{pipe: e.ours[control.ExecStderr]}
	if spec.Stdin || spec.Terminal != nil {
		e.Stdin = e.ours[control.ExecStdin]
	} else {
		_ = e.ours[control.ExecStdin].Close()
	}
	e.sending.Lock() // so that nothing comes before the request
	go e.follow(a, control.Order{Exec: &control.Exec{
		Program:  spec.Program,
		Args:     spec.Args,
		Env:      spec.Env,
		WorkDir:  spec.WorkDir,
		Allow:    spec.Allow,
		Terminal: (*control.Size)(spec.Terminal),
	}})
	return e, nil
}

func (a *Attempt) checkExec(spec *ExecSpec) error {
	<-a.connected
	if a.State() != Started || a.conn == nil {
		return fmt.Errorf("%w: %v is %v, so nothing can run in it", ErrTransition, a.id, a.State())
	}
	if !a.manifest.Can.Exec {
		return &CapabilityError{a.manifest.Runtime, "exec"}
	}
	if a.manifest.Can.Images {
		spec.Allow = nil
	}
	like := Spec{Program: spec.Program, Args: spec.Args, Env: spec.Env, WorkDir: spec.WorkDir, Allow: spec.Allow}
	if err := like.validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return like.checkAllowList()
}

func (e *Exec) follow(a *Attempt, request control.Order) {
	defer close(e.done)
	_ = json.NewEncoder(e.ours[control.ExecOrders]).Encode(request) //nolint:errchkjson // a failure shows in the reports
	e.sending.Unlock()
	var last control.Report
	var err error
	for reports := json.NewDecoder(e.ours[control.ExecReports]); err == nil && last.Exit == nil; {
		err = reports.Decode(&last)
	}
	switch {
	case err == nil && last.Exit.StartError != nil:
		last.StartedAt = 0
	case err == nil:
	case errors.Is(err, os.ErrClosed):
		e.err = fmt.Errorf("the command was closed: %w", err)
	case last.StartedAt == 0:
		last.Exit = &control.Exit{StartError: &control.StartError{Message: "the job is ending, or has no room for another process"}}
	default: // only SIGKILL ends what reports on it, and the command goes with that
		last.Exit = &control.Exit{Code: 128 + int(unix.SIGKILL), Signal: int(unix.SIGKILL)}
	}
	if e.err == nil {
		last.Exit.At = cmp.Or(last.Exit.At, time.Now().UnixNano())
		e.status = record{Report: last, Manifest: manifest{Runtime: a.manifest.Runtime}}.status()
	}
	// What it left running may keep the pipes open.
	_ = e.ours[control.ExecStdout].SetReadDeadline(time.Unix(1, 0))
	_ = e.ours[control.ExecStderr].SetReadDeadline(time.Unix(1, 0))
	_ = e.ours[control.ExecStdin].SetWriteDeadline(time.Unix(1, 0))
}

// execOutput reads a pipe until its deadline, and then what it holds.
type execOutput struct {
	pipe *os.File
	rest io.Reader
}

func (o *execOutput) Read(p []byte) (int, error) {
	if o.rest == nil {
		n, err := o.pipe.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		var left uint32
		if raw, err := o.pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { left, _ = unix.IoctlGetUint32(int(fd), unix.TIOCINQ) })
		}
		_ = o.pipe.SetReadDeadline(time.Time{})
		o.rest = io.LimitReader(o.pipe, int64(left))
	}
	return o.rest.Read(p)
}

// Resize changes the size of the command's terminal, if it has one.
func (e *Exec) Resize(size TerminalSize) {
	e.sending.Lock()
	defer e.sending.Unlock()
	_ = json.NewEncoder(e.ours[control.ExecOrders]).Encode(control.Order{Resize: (*control.Size)(&size)}) //nolint:errchkjson // it may have ended
}

// Wait returns how the command ended: as [Exited], [Signaled] or [StartFailed]. It fails only after Close.
func (e *Exec) Wait() (Status, error) {
	<-e.done
	return e.status, e.err
}

// Close kills the command's process group, unless the command has ended, and ends any read, write or Wait.
func (e *Exec) Close() {
	e.ours.Close()
	<-e.done
}
