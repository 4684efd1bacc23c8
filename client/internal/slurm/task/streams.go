package task

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// longestLine is how much of a line is held back for its end.
	longestLine = 64 << 10
	// drainTime is how long output may stay silent after the last task has ended. What a task leaves running can keep it open.
	drainTime = time.Second
)

// Streams says where the input and output of a step's tasks are.
type Streams struct {
	// Each is the pattern of a file, or "none", or empty for srun's own stream. Input may also be the one task that gets srun's.
	Input  string `json:"input,omitempty"`
	Output string `json:"output,omitempty"`
	Error  string `json:"error,omitempty"`
	Append bool   `json:"append,omitempty"`
	// Label begins each line with its task's number.
	Label bool `json:"label,omitempty"`
	// Terminal, in place of all those, gives srun's streams to the first task, and none to the others.
	Terminal bool `json:"terminal,omitempty"`
}

// wiring is the files and pipes of one step.
type wiring struct {
	Streams
	step  string
	files map[string]*os.File
	// pipes are those through which the tasks' lines come.
	pipes   []linePipe
	copiers errgroup.Group
	writing sync.Mutex // keeps lines whole
	// draining is set once the tasks have ended.
	draining atomic.Bool
}

type linePipe struct{ ours, theirs *os.File }

// connect gives the tasks their streams. Once they have ended, finish waits for the last of their output.
func (s Streams) connect(tasks []*exec.Cmd, step string) (finish func() error, err error) {
	w := &wiring{Streams: s, step: step, files: map[string]*os.File{}}
	if s.Terminal {
		tasks = tasks[:1]
	}
	for rank, task := range tasks {
		label := ""
		if s.Label {
			label = fmt.Sprintf("%*d: ", len(strconv.Itoa(len(tasks)-1)), rank)
		}
		byLine := s.Label || len(tasks) > 1
		task.Stdout, err = w.output(s.Output, os.Stdout, rank, byLine, label)
		if err != nil {
			return nil, err
		}
		task.Stderr, err = w.output(cmp.Or(s.Error, s.Output), os.Stderr, rank, byLine, label)
		if err != nil {
			return nil, err
		}
	}
	return w.finish, w.connectInput(tasks)
}

// output returns the file that a task is to write one stream to.
func (w *wiring) output(pattern string, own *os.File, rank int, byLine bool, label string) (*os.File, error) {
	destination, err := w.open(pattern, own, rank)
	if err != nil || !byLine {
		return destination, err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	w.pipes = append(w.pipes, linePipe{ours, theirs})
	w.copiers.Go(func() error { return w.copyLines(destination, ours, label) })
	return theirs, nil
}

// open opens each file once, however many streams go to it.
func (w *wiring) open(pattern string, own *os.File, rank int) (_ *os.File, err error) {
	path := fill(pattern, w.step, rank)
	switch pattern {
	case "", "all":
		return own, nil
	case "none":
		path = os.DevNull
	}
	if w.files[path] != nil {
		return w.files[path], nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !w.Append {
		flags |= os.O_TRUNC
	}
	w.files[path], err = os.OpenFile(path, flags, 0o666)
	return w.files[path], err
}

func (w *wiring) copyLines(to, from *os.File, label string) error {
	defer from.Close() // so that after a failure the task's own writes fail
	lines := bufio.NewReaderSize(from, longestLine)
	prefix := label
	for {
		line, readErr := lines.ReadSlice('\n')
		if len(line) > 0 {
			w.writing.Lock()
			_, err := to.Write(append([]byte(prefix), line...))
			w.writing.Unlock()
			if err != nil {
				return err
			}
		}
		switch {
		case readErr == nil:
			prefix = label
		case errors.Is(readErr, bufio.ErrBufferFull):
			prefix = ""
		default:
			return nil
		}
		if w.draining.Load() {
			_ = from.SetReadDeadline(time.Now().Add(drainTime))
		}
	}
}

func (w *wiring) finish() error {
	w.draining.Store(true)
	for _, pipe := range w.pipes {
		_ = pipe.theirs.Close()
		_ = pipe.ours.SetReadDeadline(time.Now().Add(drainTime)) // its copier may have closed it
	}
	return w.copiers.Wait()
}

// connectInput leaves a task that gets no input with /dev/null.
func (w *wiring) connectInput(tasks []*exec.Cmd) (err error) {
	only, notRank := strconv.Atoi(w.Input)
	switch {
	case w.Input == "none":
		return nil
	case notRank == nil && (only < 0 || only >= len(tasks)):
		return fmt.Errorf("--input names task %d, and there are only %d", only, len(tasks))
	case notRank == nil:
		tasks[only].Stdin = os.Stdin
		return nil
	case w.Input == "" || w.Input == "all":
		return shareInput(tasks)
	}
	for rank, task := range tasks {
		task.Stdin, err = os.Open(fill(w.Input, w.step, rank))
		if err != nil {
			return err
		}
	}
	return nil
}

// shareInput gives each task all of srun's stdin.
func shareInput(tasks []*exec.Cmd) error {
	if len(tasks) == 1 {
		tasks[0].Stdin = os.Stdin
		return nil
	}
	var inputs []io.WriteCloser
	for _, task := range tasks {
		input, err := task.StdinPipe()
		if err != nil {
			return err
		}
		inputs = append(inputs, input)
	}
	go func() { // a read of stdin cannot be cancelled, so this ends with the process
		buffer := make([]byte, longestLine)
		for {
			n, err := os.Stdin.Read(buffer)
			for _, input := range inputs {
				_, _ = input.Write(buffer[:n]) // a task may have ended, or have closed its stdin
				if err != nil {
					_ = input.Close()
				}
			}
			if err != nil {
				return
			}
		}
	}()
	return nil
}
