package scheduler

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// holdPatience is how long a job with hold_output waits for a reader that is absent.
const holdPatience = time.Minute

// The API's enums have the same numbers as the worker's. A test holds them to that.

// newSpec leaves a stand-in for an image, whose content is not known until it is fetched.
func newSpec(r *jobv1.RunJobRequest, choice runtimes.Choice) worker.Spec {
	limits := r.GetLimits()
	spec := worker.Spec{
		Runtime: choice.Runtime, Note: choice.Fallback,
		Program: r.GetProgram(), Args: r.GetArgs(), Env: r.GetEnv(), WorkDir: r.GetWorkdir(), RunAs: r.GetRunAs(),
		Timeout: r.GetTimeout().AsDuration(), Network: worker.Sharing(r.GetNetwork()), Tmp: worker.Sharing(r.GetTmp()),
		MergeStderr: r.GetMergeStderr(), Stdin: r.GetStdin(), Terminal: TerminalSize(r.GetTerminal()), Inputs: map[string]string{},
		Limits: worker.Limits{
			CPUs: limits.GetCpus(), MemoryBytes: limits.GetMemoryBytes(), IOBytesPerSecond: limits.GetIoBytesPerSecond(),
			Pids: limits.GetPids(), OutputBytes: limits.GetOutputBytes(),
		},
	}
	if r.GetRootfs() != "" {
		spec.Image = &worker.Image{Layers: []string{filepath.Clean(r.GetRootfs())}}
	} else if reference, err := image.Parse(r.GetImage()); err == nil && choice.Runtime != nil && choice.Capabilities().Remote {
		spec.Image = &worker.Image{Name: reference.String(), Pull: r.GetPull(), NoEntrypoint: r.GetNoEntrypoint()} // as the policy has read it
	} else if r.GetImage() != "" {
		spec.Image = &worker.Image{Layers: []string{"/image"}, Command: []string{"-"}}
	}
	for _, mount := range r.GetMounts() {
		spec.Mounts = append(spec.Mounts, worker.Mount{Source: mount.GetSource(), Target: mount.GetTarget(), ReadOnly: mount.GetReadOnly()})
	}
	if r.GetHoldOutput() {
		spec.HoldOutput = holdPatience
	}
	return spec
}

// TerminalSize returns the nearest size that a terminal can have, or nil for nil.
func TerminalSize(size *jobv1.TerminalSize) *worker.TerminalSize {
	if size == nil {
		return nil
	}
	return &worker.TerminalSize{Rows: uint16(min(cmp.Or(size.GetRows(), 24), math.MaxUint16)), Columns: uint16(min(cmp.Or(size.GetColumns(), 80), math.MaxUint16))}
}

func newStatus(job *jobv1.Job, s worker.Status, dir string) *jobv1.JobStatus {
	status := &jobv1.JobStatus{
		State: jobv1.JobState(s.State), Reason: jobv1.EndReason(s.Reason), StartFailure: jobv1.StartFailure(s.StartFailure),
		Signal: int32(s.Signal), Succeeded: s.Succeeded(), Attempt: job.GetStatus().GetAttempt(),
		Message: strings.ToValidUTF8(s.Message, "\uFFFD"), Hints: hints(job.GetRequest(), s),
		StartedAt: timestamp(s.StartedAt), EndedAt: timestamp(s.EndedAt), OutputBytes: s.OutputBytes,
		Directory: strings.ToValidUTF8(dir, "\uFFFD"),
		Runtime:   s.Runtime, Fallback: s.Note, ImageDigest: s.ImageDigest,
	}
	for _, address := range s.Addresses {
		status.Addresses = append(status.Addresses, address.String())
	}
	if s.ExitCode != nil {
		status.ExitCode = new(int32(*s.ExitCode))
	}
	if s.State.Final() { // until then it would be a stale figure, and Refresh gives the current one
		status.Usage = measuredUsage(s)
	}
	for _, process := range s.Killed {
		command := strings.ToValidUTF8(process.Command, "\uFFFD")
		status.Killed = append(status.Killed, &jobv1.KilledProcess{Pid: int32(process.PID), Command: command, Working: process.Working})
	}
	return status
}

// measuredUsage returns nil for an attempt of which nothing was measured.
func measuredUsage(s worker.Status) *jobv1.Usage {
	if s.StartedAt.IsZero() || s.Reason == worker.Lost || slices.Contains(config.RemoteRuntimes, s.Runtime) {
		return nil
	}
	return newUsage(s.Usage)
}

func newUsage(u worker.Usage) *jobv1.Usage {
	usage := &jobv1.Usage{
		CpuTime: durationpb.New(u.CPUTime), ThrottledTime: durationpb.New(u.ThrottledTime),
		PeakMemoryBytes: u.PeakMemoryBytes, PeakCacheBytes: u.PeakCacheBytes, IoReadBytes: u.IOReadBytes, IoWriteBytes: u.IOWriteBytes,
	}
	if u.Network != nil {
		usage.Network = &jobv1.NetworkUsage{ReceivedBytes: u.Network.ReceivedBytes, SentBytes: u.Network.SentBytes}
	}
	return usage
}

// Samples returns those of [worker.Attempt.Samples].
func Samples(attempt *worker.Attempt, latest int) (samples []*jobv1.UsageSample) {
	for _, s := range attempt.Samples(latest) {
		u := newUsage(s.Usage)
		samples = append(samples, &jobv1.UsageSample{
			Time: timestamp(s.Time), CpuTime: u.GetCpuTime(), ThrottledTime: u.GetThrottledTime(), MemoryBytes: s.MemoryBytes,
			IoReadBytes: u.GetIoReadBytes(), IoWriteBytes: u.GetIoWriteBytes(), Network: u.GetNetwork(),
		})
	}
	return samples
}

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
