package target

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

const program = "jobd-remote"

// QueryArg is the argument with which jobd-remote answers one [Query]. It reads that from its stdin, which keeps
// credentials off the command line, and writes an [Answer] to its stdout. The end of its stdin cancels the query.
const QueryArg = "query"

// Question is what a [Query] asks.
type Question string

// The questions.
const (
	Probe    Question = "probe"     // what the machine is
	HostKey  Question = "host-key"  // the key that its SSH server shows
	ReadFile Question = "read-file" // the content of Path
)

// Query is one question about a machine.
type Query struct {
	Version  int // a control.Version
	Runtime  string
	Question Question
	Target   json.RawMessage // a [Host] or, for the runtime docker, an [Engine]
	Path     string
}

// Answer has Data or an Error.
type Answer struct {
	Data     []byte
	Error    string
	Mismatch bool // whether the error is an [ErrMismatch]
}

// NewAnswer returns the answer that stands for a function's results.
func NewAnswer(data []byte, err error) Answer {
	if err != nil {
		return Answer{Error: err.Error(), Mismatch: errors.Is(err, ErrMismatch)}
	}
	return Answer{Data: data}
}

// answerError is the error of an [Answer].
type answerError struct{ answer Answer }

func (e answerError) Error() string { return e.answer.Error }

func (e answerError) Is(err error) bool { return e.answer.Mismatch && err == ErrMismatch }

// FindProgram returns the path of jobd-remote, which is beside another program or else on PATH.
func FindProgram(beside string) (string, error) {
	for _, name := range []string{filepath.Join(filepath.Dir(beside), program), program} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New(program + " must be installed beside jobd-shim or on PATH")
}

// cancelGrace is how long a cancelled jobd-remote has to log out before it is killed.
const cancelGrace = 5 * time.Second

// Ask has jobd-remote answer a query about a target.
func Ask(ctx context.Context, query Query, target any) (data []byte, err error) {
	query.Version = control.Version
	query.Target, err = json.Marshal(target)
	if err != nil {
		return nil, err
	}
	output, err := run(ctx, query)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	var answer Answer
	if err := json.Unmarshal(output, &answer); err != nil {
		return nil, fmt.Errorf("%s gave no answer: %w", program, err)
	}
	if answer.Error != "" {
		return nil, answerError{answer}
	}
	return answer.Data, nil
}

// run starts jobd-remote, and returns its stdout.
func run(ctx context.Context, query Query) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	path, err := FindProgram(self)
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, path, QueryArg)
	command.Env = control.RemoteEnv // as for a job, so that a probe fares as a job would
	command.Stdout = &stdout
	command.Stderr = &stderr
	stdin, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	command.Cancel = stdin.Close
	command.WaitDelay = cancelGrace
	if err := command.Start(); err != nil {
		return nil, err
	}
	sendErr := json.NewEncoder(stdin).Encode(query)
	if err := cmp.Or(command.Wait(), sendErr); err != nil {
		return nil, fmt.Errorf("%s failed: %w: %.300s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), nil
}
