// Package overwinrm runs a job through WinRM. One PowerShell, in a shell of its own, stays with the job for its
// whole life, and answers lines on stdin with lines on stdout:
//
//	NUMBER LENGTH VERB FIELD...        each field is in base64, so a job's text is never code
//	NUMBER LENGTH ok|failed FIELD...
//
// A shell outlives a broken link, but what was in flight may be lost or torn. LENGTH, of the rest of the
// line, shows a torn one. The request is then sent again, and the script answers a NUMBER that it has seen
// with the reply that it kept. So each request takes effect once, and no output is lost or repeated.
package overwinrm

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/target"
)

// session is one job, reached through WinRM.
type session struct {
	remote.Job
	*agent
	dirName        string // empty until the directory may exist
	jobDir, inputs string // absolute, as the machine spells them
	stop           atomic.Bool
}

func open(job remote.Job) (remote.Session, error) {
	var host target.Host
	err := json.Unmarshal(job.Target, &host)
	return &session{Job: job, agent: newAgent(host, job.LostAfter)}, err
}

func (s *session) Prepare(ctx context.Context) error {
	err := cmp.Or(checkEnv(s.Env), checkFiles(s.Job))
	if err != nil {
		return err
	}
	if err := s.launch(ctx); err != nil {
		return fmt.Errorf("%s: %w", s.host.Address, err)
	}
	// The name is short, since Windows allows a path 260 characters.
	s.dirName = strings.ToLower(rand.Text()[:16])
	err = s.makeDir(ctx)
	if err != nil {
		return fmt.Errorf("cannot make a directory on %s: %w", s.host.Address, err)
	}
	_, err = s.call(ctx, 0, "contain")
	if err != nil {
		return fmt.Errorf("cannot make a job object on %s: %w", s.host.Address, err)
	}
	if err := s.sendFiles(ctx); err != nil {
		return fmt.Errorf("its files could not be sent to %s: %w", s.host.Address, err)
	}
	return nil
}

// makeDir makes the job's directory, and tells the agent how long to wait for a broken link.
func (s *session) makeDir(ctx context.Context) error {
	paths, err := s.call(ctx, 2, "settle", cmp.Or(s.host.Dir, ".jobd"), s.dirName, (s.LostAfter + 2*time.Second).Milliseconds(), remote.JobDir, remote.InputsDir)
	if err == nil {
		s.jobDir = paths[0]
		s.inputs = paths[1]
	}
	return err
}

func (s *session) Start(ctx context.Context) error {
	program, arguments, err := s.find(ctx)
	if err != nil {
		return control.NewStartError(err)
	}
	reply, err := s.call(ctx, 0, "start", program, arguments, s.MergeStderr, s.Stdin)
	if err != nil || len(reply) < 2 {
		return err
	}
	fault := sandbox.NotExecutable
	if reply[0] == "2" || reply[0] == "3" { // ERROR_FILE_NOT_FOUND and ERROR_PATH_NOT_FOUND
		fault = sandbox.NotFound
	}
	return &control.StartError{
		Fault:   fault,
		Message: fmt.Sprintf("cannot execute %.200s on %s: %.300q", s.Program, s.host.Address, reply[1]),
	}
}

// find sets the job's working directory and variables, and returns what to start with them.
func (s *session) find(ctx context.Context) (program, arguments string, _ error) {
	fields := []any{s.Program, cmp.Or(s.WorkDir, s.jobDir), "JOB_DIR", s.jobDir}
	if len(s.Inputs) > 0 {
		fields = append(fields, "JOB_INPUTS", s.inputs)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		fields = append(fields, name, s.Env[name])
	}
	reply, err := s.call(ctx, 2, "find", fields...)
	if err != nil {
		return "", "", err
	}
	where := " on " + s.host.Address
	switch reply[0] {
	case "unlisted":
		return "", "", &control.StartError{
			Fault:   sandbox.NotFound,
			Message: s.Program + " is not in the job's PATH" + where,
		}
	case "missing":
		return "", "", &control.StartError{Fault: sandbox.NotFound, Message: s.Program + " does not exist" + where}
	case "directory":
		return "", "", &control.StartError{Fault: sandbox.NotExecutable, Message: s.Program + " is a directory" + where}
	case "workdir":
		return "", "", errors.New("cannot enter " + s.WorkDir + where)
	}
	return commandLine(reply[1], s.Args, s.cmd)
}

// Signal leaves the work to Wait. Windows has no signal that asks a process to end, so any stop kills.
func (s *session) Signal(context.Context, bool) error {
	s.stop.Store(true)
	return nil
}

func (s *session) Intact(ctx context.Context) bool {
	_, err := s.call(ctx, 0, "hello")
	return err == nil
}

func (s *session) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), s.LostAfter+startTimeout)
	defer cancel()
	defer s.close(ctx)
	if s.dirName == "" || s.retrier.Exhausted() { // the script does the same, once it misses us
		return
	}
	_, err := s.call(ctx, 0, "clear")
	if errors.Is(err, errGone) && s.launch(ctx) == nil && s.makeDir(ctx) == nil {
		_, _ = s.call(ctx, 0, "clear")
	}
}
