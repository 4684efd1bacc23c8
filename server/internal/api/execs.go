package api

import (
	"context"
	"crypto/rand"
	"sync"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/server/internal/runner"
	"github.com/jobd/jobd/worker"
)

// maxExecs is how many commands may be running in one job, or waiting to.
const maxExecs = 16

// execs keeps track of the commands that run inside jobs, so that input can find them.
type execs struct {
	mu     sync.Mutex     // guards the rest
	counts map[string]int // by the job's id
	byName map[string]*execInput
}

func newExecs() *execs { return &execs{counts: map[string]int{}, byName: map[string]*execInput{}} }

// enter counts a command toward its job's limit, until leave is called.
func (e *execs) enter(jobID string) (leave func(), _ error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.counts[jobID] >= maxExecs {
		return nil, errorf(connect.CodeResourceExhausted, "job %s has as many commands in it as the limit of %d; end one first", jobID, maxExecs)
	}
	e.counts[jobID]++
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.counts[jobID]--
		if e.counts[jobID] == 0 {
			delete(e.counts, jobID)
		}
	}, nil
}

// register gives a user's command a random name, until forget is called.
func (e *execs) register(jobID, user string, command *worker.Exec) (name string, forget func()) {
	name = rand.Text()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.byName[name] = &execInput{jobID: jobID, user: user, command: command, writing: make(chan struct{}, 1)}
	return name, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.byName, name)
	}
}

// input returns the stdin of a command, for the user who started it.
func (e *execs) input(jobID, user, name string) (runner.InputWriter, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	input := e.byName[name]
	if input == nil || input.jobID != jobID {
		return nil, worker.ErrInputClosed
	}
	if input.user != user {
		return nil, errorf(connect.CodePermissionDenied, "only the user who started a command may write to it")
	}
	return input, nil
}

// execInput is the stdin of a command on this node.
type execInput struct {
	jobID   string
	user    string
	command *worker.Exec
	// writing holds a value during a write. Only the command can end a write that is under way, so other writers wait
	// here, where their contexts can end the wait.
	writing chan struct{}
}

func (e *execInput) Write(ctx context.Context, input worker.Input) error {
	if input.Offset != nil {
		return invalid("an offset does not go with exec")
	}
	if e.command.Stdin == nil {
		return errorf(connect.CodeFailedPrecondition, "the command was started without stdin or a terminal")
	}
	if input.Resize != nil {
		e.command.Resize(*input.Resize)
	}
	if len(input.Data) == 0 && !input.Close {
		return nil
	}

	select {
	case e.writing <- struct{}{}:
		defer func() { <-e.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if len(input.Data) > 0 {
		if _, err := e.command.Stdin.Write(input.Data); err != nil {
			return worker.ErrInputClosed
		}
	}
	if input.Close {
		_ = e.command.Stdin.Close() // it may have been closed before
	}
	return nil
}
