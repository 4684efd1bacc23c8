package trace

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Kind is what an event tells.
type Kind string

// The kinds of event.
const (
	Exec        Kind = "exec"
	Exit        Kind = "exit"
	OOMKill     Kind = "oom-kill"
	Dropped     Kind = "dropped"     // made by readers, for the sequence numbers that are missing
	Interrupted Kind = "interrupted" // nothing was tracing for a while before this
)

// Event is one entry of a journal, where it is stored as JSON in a chunk of its own.
type Event struct {
	Sequence int64         `json:"seq"`
	Kind     Kind          `json:"kind"`
	Time     time.Time     `json:"time"`
	Age      time.Duration `json:"age,omitempty"` // of the process
	PID      int           `json:"pid,omitempty"`
	Parent   int           `json:"parent,omitempty"`
	Command  string        `json:"command,omitempty"`
	Path     string        `json:"path,omitempty"`
	Args     []string      `json:"args,omitempty"`
	ExitCode int           `json:"code,omitempty"`
	Signal   int           `json:"signal,omitempty"`
	Dropped  int64         `json:"-"`
}

// decode turns an event from the kernel into one for the journal.
func decode(raw *probesExecEvent) Event {
	event := Event{
		Kind:    [...]Kind{1: Exec, 2: Exit, 3: OOMKill}[raw.Event.Kind],
		Time:    wallTime(raw.Event.Time),
		Age:     time.Duration(raw.Event.Time - raw.Event.Forked),
		PID:     int(raw.Event.Pid),
		Parent:  int(raw.Event.Parent),
		Command: strings.ToValidUTF8(unix.ByteSliceToString(raw.Event.Command[:]), "\uFFFD"),
	}
	status := unix.WaitStatus(raw.Event.Status)
	switch {
	case event.Kind == Exec:
		event.Path = unix.ByteSliceToString(raw.Path[:])
		event.Args = strings.Split(strings.TrimSuffix(string(raw.Args[:raw.Event.Status]), "\x00"), "\x00")
	case status.Signaled():
		event.Signal = int(status.Signal())
		event.ExitCode = 128 + int(status.Signal())
	default:
		event.ExitCode = status.ExitStatus()
	}
	return event
}
