package docker

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// checkProgram looks for it beforehand, since the engine starts only the init, which then fails as a job might.
func (s *session) checkProgram(ctx context.Context, config *container.Config) error {
	places := []string{s.program}
	refusal := &control.StartError{
		Fault:   sandbox.NotFound,
		Message: fmt.Sprintf("%.200s does not exist in the image; check the path", s.program),
	}
	if !strings.Contains(s.program, "/") {
		search := config.Env[slices.IndexFunc(config.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") })]
		places = nil
		refusal.Message = fmt.Sprintf("%.200s is not in the job's PATH", s.program)
		for dir := range strings.SplitSeq(strings.TrimPrefix(search, "PATH="), ":") {
			places = append(places, path.Join(dir, s.program))
		}
	}
	for _, place := range slices.Backward(places) { // any will do, and the last are the likeliest
		if !path.IsAbs(place) {
			place = path.Join("/", config.WorkingDir, place)
		}
		mode, err := s.mode(ctx, place)
		if errdefs.IsNotFound(err) {
			continue
		}
		if err != nil || mode.IsRegular() && mode&0o111 != 0 {
			return ctx.Err() // in doubt, the init will tell
		}
		refusal = &control.StartError{
			Fault:   sandbox.NotExecutable,
			Message: fmt.Sprintf("%.200s is not executable", s.program),
		}
	}
	return refusal
}

// mode follows links.
func (s *session) mode(ctx context.Context, place string) (fs.FileMode, error) {
	var found client.ContainerStatPathResult
	err := s.do(ctx, func() (err error) {
		found, err = s.api.ContainerStatPath(ctx, s.id, client.ContainerStatPathOptions{Path: place})
		if err == nil && found.Stat.LinkTarget != "" {
			found, err = s.api.ContainerStatPath(ctx, s.id, client.ContainerStatPathOptions{Path: found.Stat.LinkTarget})
		}
		return err
	})
	return found.Stat.Mode, err
}

var initFailure = regexp.MustCompile(`(?s)^\[FATAL tini \(\d+\)\] exec (.+) failed: ([^\n]+)\n$`)

// execFailure knows, by all that the init wrote, a program that only the kernel could tell was unfit.
func (s *session) execFailure(code int, stderr []byte) *control.StartError {
	said := initFailure.FindSubmatch(stderr)
	if said == nil || string(said[1]) != s.program || code != 1 && code != 126 && code != 127 {
		return nil
	}
	failure := &control.StartError{
		Fault:   sandbox.NotExecutable,
		Message: fmt.Sprintf("cannot execute %.200s: %.100s", s.program, bytes.ToLower(said[2])),
	}
	if code == 127 {
		failure = &control.StartError{
			Fault:   sandbox.NotFound,
			Message: fmt.Sprintf("%.200s names an interpreter that does not exist; check its #! line, also for Windows line endings", s.program),
		}
	}
	return failure
}

// startFailure words the engine's refusal. On Windows, which has no init, that may be of the program.
func (s *session) startFailure(refusal error) *control.StartError {
	failure := &control.StartError{Message: "the engine could not start it: " + refusal.Error()}
	text := failure.Message
	if s.windows && strings.Contains(text, "CreateProcess") {
		failure.Fault = sandbox.NotExecutable
		if strings.Contains(text, "cannot find the") {
			failure.Fault = sandbox.NotFound
		}
	}
	return failure
}
