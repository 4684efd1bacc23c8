package task

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Grace is the time between SIGTERM and SIGKILL. It is that of jobd's own stops and timeouts.
	Grace = 10 * time.Second
	// continueWait is how long after a SIGTERM the SIGCONT may come that shows it to be for the whole job.
	continueWait = 250 * time.Millisecond
	// notStarted is the exit code for a command that cannot be run.
	notStarted = 2
)

// supervisor watches a step's tasks until all have ended.
type supervisor struct {
	Step
	tasks []*exec.Cmd
	// grouped marks the tasks that lead a process group, through which their children are ended with them. Those that
	// share srun's terminal stay in its group instead, since only that may read the terminal.
	grouped []bool
	// hasEnded marks the tasks whose pids may be another process's by now.
	hasEnded []bool
	// highest is the step's exit code so far.
	highest int
	// A nil channel is never ready, so each of these is off until it is set.
	terminateDue, killDue, limitDue <-chan time.Time
}

func (s Step) supervise(tasks []*exec.Cmd) (int, error) {
	runtime.LockOSThread() // a task is killed when the thread that has started it ends
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGTERM, unix.SIGCONT, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM)

	w := supervisor{Step: s, tasks: tasks, grouped: make([]bool, len(tasks)), hasEnded: make([]bool, len(tasks))}
	ended := make(chan int)
	onTerminal := hasTerminal()
	for rank, task := range tasks {
		// With --pty the terminal is the first task's alone. Another task's shell would take it over, or be stopped for trying.
		detached := s.Streams.Terminal && rank > 0
		w.grouped[rank] = detached || !onTerminal
		task.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: detached, Setpgid: !detached && !onTerminal}
		if err := task.Start(); err != nil {
			return notStarted, err
		}
		go func() {
			_ = task.Wait() // its state says how it ended
			ended <- rank
		}()
	}

	if s.Limit > 0 {
		w.limitDue = time.After(s.Limit)
	}
	var err error
	for left := len(tasks); left > 0; {
		select {
		case rank := <-ended:
			w.noteEnd(rank, left == len(tasks))
			left--
		case received := <-signals:
			w.pass(received)
		case <-w.limitDue:
			err = errors.New("the step has reached its time limit")
			w.terminate()
		case <-w.terminateDue:
			w.terminate()
		case <-w.killDue:
			w.signalGroups(unix.SIGKILL)
		}
	}
	return w.highest, err
}

func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil
}

// pass sends a signal on to the tasks, unless they have had it already.
func (w *supervisor) pass(received os.Signal) {
	switch received {
	case unix.SIGINT, unix.SIGQUIT:
		for rank := range w.tasks {
			if w.grouped[rank] { // or else the terminal has sent it to the task too
				w.signalGroup(rank, received.(unix.Signal))
			}
		}
	case unix.SIGTERM:
		w.terminateDue = time.After(continueWait)
	case unix.SIGCONT: // a stop sends each process SIGTERM and then this, and a second SIGTERM could cut a task's cleanup short
		w.terminateDue = nil
	default:
		w.signal(received)
	}
}

func (w *supervisor) signal(sent os.Signal) {
	for _, task := range w.tasks {
		_ = task.Process.Signal(sent) // the task may have ended
	}
}

func (w *supervisor) signalGroups(sent unix.Signal) {
	for rank := range w.tasks {
		w.signalGroup(rank, sent)
	}
}

// signalGroup reaches a task's children too, where it can.
func (w *supervisor) signalGroup(rank int, sent unix.Signal) {
	process := w.tasks[rank].Process
	switch {
	case !w.grouped[rank]:
		_ = process.Signal(sent) // the task may have ended
	case !w.hasEnded[rank]:
		_ = unix.Kill(-process.Pid, sent) // the group may be empty
	}
}

func (w *supervisor) terminate() {
	if w.killDue == nil {
		w.signalGroups(unix.SIGTERM)
		w.killDue = time.After(Grace)
	}
}

func (w *supervisor) noteEnd(rank int, first bool) {
	w.hasEnded[rank] = true
	if w.grouped[rank] && w.killDue != nil { // nothing of a step that was terminated goes on
		_ = unix.Kill(-w.tasks[rank].Process.Pid, unix.SIGKILL)
	}
	status := w.tasks[rank].ProcessState.Sys().(syscall.WaitStatus)
	code := status.ExitStatus()
	ending := fmt.Sprint("Exited with exit code ", code)
	if status.Signaled() {
		code = 128 + int(status.Signal())
		ending = fmt.Sprintf("Ended by signal %d (%v)", status.Signal(), status.Signal())
	}
	w.highest = max(w.highest, code)
	if code != 0 && !w.Quiet {
		fmt.Fprintf(os.Stderr, "srun: error: %s: task %d: %s\n", os.Getenv("SLURMD_NODENAME"), rank, ending)
	}
	switch {
	case code != 0 && w.KillOnBadExit:
		w.terminate()
	case first && w.Straggle > 0:
		w.limitDue = time.After(w.Straggle)
	}
}
