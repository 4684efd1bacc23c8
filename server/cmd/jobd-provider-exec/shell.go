package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/moby/sys/atomicwriter"
)

const (
	superviseArg = "supervise"
	maxStdout    = 16 << 20
	maxStderr    = 64 << 10
)

// shell prepares a command, whose process group is killed when ctx ends.
func shell(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// supervise runs a create or a delete, and leaves a file that is empty or says how it failed. Its stdout is dropped.
func supervise(timeout, resultPath, script string) int {
	limit, _ := time.ParseDuration(timeout)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	cmd := shell(ctx, script)
	cmd.Stderr = os.Stderr
	var failure string
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		failure = "was killed at its timeout of " + timeout
	} else if err != nil {
		failure = fmt.Sprintf("failed (%v)", err)
	}
	if err := atomicwriter.WriteFile(resultPath, []byte(failure), 0o600); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// output runs a list or a connect. Its error completes a sentence that begins with the command's name.
func (c *config) output(ctx context.Context, script string, env []string) (stdout, stderr []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	out := &tail{most: maxStdout}
	errOut := &tail{most: maxStderr}
	cmd := shell(ctx, script)
	cmd.Env = env
	cmd.Stdout = out
	cmd.Stderr = errOut
	cmd.WaitDelay = 2 * time.Second
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	err = cmd.Run()
	switch {
	case err != nil && ctx.Err() != nil:
		err = errors.New("took too long, and was killed")
	case errors.Is(err, exec.ErrWaitDelay):
		err = errors.New("left a process that holds its stdout or stderr; redirect those")
	case err != nil:
		err = fmt.Errorf("failed (%w)", err)
	case out.cut:
		err = fmt.Errorf("printed more than %d MiB", maxStdout>>20)
	}
	return out.data, errOut.data, err
}

// tail keeps the last of what is written to it.
type tail struct {
	most int
	data []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if extra := len(t.data) - t.most; extra > 0 {
		t.data = t.data[extra:]
		t.cut = true
	}
	return len(p), nil
}
