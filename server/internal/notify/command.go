package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
)

const (
	// keptStderr is how many bytes of a command's stderr are kept.
	keptStderr = 4096
	// pipeGrace is how long what a command leaves behind may keep its pipes open.
	pipeGrace = time.Second
)

// runCommand gives the message to a program, as one line of JSON on its stdin. When ctx ends, the program's process
// group is killed. What it leaves running after its own exit is left alone, since sendmail delivers that way.
func runCommand(ctx context.Context, destination config.Destination, message *jobv1.Notification) error {
	input, err := asJSON(message)
	if err != nil {
		return err
	}
	var stderr headBuffer
	command := exec.CommandContext(ctx, destination.Command[0], destination.Command[1:]...)
	command.Dir = "/"
	command.Env = slices.DeleteFunc(os.Environ(), isSetting)
	command.Stdin = bytes.NewReader(append(input, '\n'))
	command.Stderr = &stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = pipeGrace

	// Pdeathsig is sent when the thread that forked ends, so no other goroutine may take that thread and end it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = command.Run()
	if command.ProcessState == nil {
		return err
	}
	if command.ProcessState.Success() {
		return nil
	}
	problem := fmt.Sprint("the command ended with ", command.ProcessState)
	if said := strings.TrimSpace(string(stderr)); said != "" {
		problem += ": " + said
	}
	return refusal{errors.New(problem)}
}

// isSetting reports whether a variable is one of jobd's own, which may hold the database's password.
func isSetting(variable string) bool { return strings.HasPrefix(variable, "JOBD_") }

// headBuffer keeps the start of what is written to it.
type headBuffer []byte

func (b *headBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), keptStderr-len(*b))]...)
	return len(p), nil
}
