package runner

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/worker"
)

// statusOf is the one conversion of the worker's status. The API's enums have the same numbers as the worker's.
func statusOf(s worker.Status) *job.Status {
	status := &job.Status{
		State:        job.State(s.State),
		Reason:       jobv1.EndReason(s.Reason),
		StartFailure: jobv1.StartFailure(s.StartFailure),
		Signal:       int32(s.Signal),
		Succeeded:    s.Succeeded(),
		Message:      validText(s.Message),
		StartedAt:    job.Timestamp(s.StartedAt),
		EndedAt:      job.Timestamp(s.EndedAt),
		OutputBytes:  s.OutputBytes,
		DiskBytes:    s.DiskBytes,
		Runtime:      s.Runtime,
		Warm:         s.Warm,
		Fallback:     s.Note,
		ImageDigest:  s.ImageDigest,

		StdoutTruncated: s.StdoutTruncated,
		StderrTruncated: s.StderrTruncated,
	}
	if s.ExitCode != nil {
		status.ExitCode = new(int32(*s.ExitCode))
	}
	if s.State.Final() { // until then a stored figure would be stale, and [Monitor.Refresh] gives the current one
		status.Usage = measuredUsage(s)
	}
	if s.State.Final() && s.PausedFor > 0 {
		status.PausedTime = durationpb.New(s.PausedFor)
	}
	for _, address := range s.Addresses {
		status.Addresses = append(status.Addresses, address.String())
	}
	for _, process := range s.Killed {
		status.Killed = append(status.Killed, &jobv1.KilledProcess{
			Pid:     int32(process.PID),
			Command: validText(process.Command),
			Working: process.Working,
		})
	}
	return status
}

// measuredUsage returns nil for an attempt of which nothing was measured.
func measuredUsage(s worker.Status) *jobv1.Usage {
	if s.StartedAt.IsZero() || s.Reason == worker.Lost || slices.Contains(config.RemoteRuntimes, s.Runtime) {
		return nil
	}
	return job.UsageOf(s.Usage)
}

// validText makes what a job has chosen fit for a message, which must be UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
