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

// checkProgram looks for the job's program before the start. The engine starts only its init, which would then fail as
// a job might.
func (h *handle) checkProgram(ctx context.Context, config *container.Config) error {
	places := []string{h.spec.program}
	refusal := &control.StartError{
		Fault:   sandbox.NotFound,
		Message: fmt.Sprintf("%.200s does not exist in the image; check the path", h.spec.program),
	}
	if !strings.Contains(h.spec.program, "/") {
		search := config.Env[slices.IndexFunc(config.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") })]
		places = nil
		refusal.Message = fmt.Sprintf("%.200s is not in the job's PATH", h.spec.program)
		for dir := range strings.SplitSeq(strings.TrimPrefix(search, "PATH="), ":") {
			places = append(places, path.Join(dir, h.spec.program))
		}
	}
	for _, place := range slices.Backward(places) { // any will do, and the last are the likeliest
		if !path.IsAbs(place) {
			place = path.Join("/", config.WorkingDir, place)
		}
		mode, err := h.mode(ctx, place)
		if errdefs.IsNotFound(err) {
			continue
		}
		executable := mode.IsRegular() && mode&0o111 != 0
		if err != nil || executable {
			return ctx.Err() // in doubt, the init will tell
		}
		refusal = &control.StartError{
			Fault:   sandbox.NotExecutable,
			Message: fmt.Sprintf("%.200s is not executable", h.spec.program),
		}
	}
	return refusal
}

// mode returns the mode of a file in the container, and follows links.
func (h *handle) mode(ctx context.Context, place string) (fs.FileMode, error) {
	var found client.ContainerStatPathResult
	err := h.do(ctx, func() (err error) {
		found, err = h.api.ContainerStatPath(ctx, h.id, client.ContainerStatPathOptions{Path: place})
		if err == nil && found.Stat.LinkTarget != "" {
			found, err = h.api.ContainerStatPath(ctx, h.id, client.ContainerStatPathOptions{Path: found.Stat.LinkTarget})
		}
		return err
	})
	return found.Stat.Mode, err
}

var initFailure = regexp.MustCompile(`(?s)^\[FATAL tini \(\d+\)\] exec (.+) failed: ([^\n]+)\n$`)

// execFailure recognizes, by all that the init wrote, a program that the kernel refused to execute.
func (s *spec) execFailure(code int, stderr []byte) *control.StartError {
	said := initFailure.FindSubmatch(stderr)
	initsCode := code == 1 || code == 126 || code == 127
	if said == nil || !initsCode || string(said[1]) != s.program {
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

// startFailure turns the engine's refusal into a start error. On Windows, which has no init, it may be about the program.
func (s *spec) startFailure(refusal error) *control.StartError {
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
