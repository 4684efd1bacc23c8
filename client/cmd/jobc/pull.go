package main

import (
	"context"
	"fmt"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	// pullSilence takes the bar away, since no message says that a pull is over.
	pullSilence = 2 * time.Second
	// pullDelay spares a short wait the calls that look for a pull.
	pullDelay = 200 * time.Millisecond
)

// pullMeter shows on stderr that a job waits for its image: as a bar on a terminal, and otherwise as one line.
type pullMeter struct {
	begun   bool
	problem string // the last that was told of
	bar     *progressBar
	timer   *time.Timer
}

func (m *pullMeter) show(pull *jobv1.PullProgress) {
	if !m.begun {
		m.begun = true
		m.bar = newProgressBar()
		m.timer = time.AfterFunc(pullSilence, m.bar.clear)
		notice("fetching the image %s", pull.GetImage())
	}
	if pull.GetProblem() != "" && pull.GetProblem() != m.problem {
		m.problem = pull.GetProblem()
		notice("%s", m.problem)
	}
	m.timer.Reset(pullSilence)
	m.bar.show(pull.GetDoneBytes(), pull.GetTotalBytes(), describePull(pull))
}

func (m *pullMeter) clear() {
	if m.begun && m.timer.Stop() {
		m.bar.clear()
	}
}

func describePull(pull *jobv1.PullProgress) string {
	if pull.GetTotalBytes() == 0 {
		return "waiting for the registry"
	}
	return fmt.Sprintf("%s of %s", formatBytes(pull.GetDoneBytes()), formatBytes(pull.GetTotalBytes()))
}

// watchPull shows the pull of a job whose output nobody is reading, until stop is called. It leaves
// errors for the wait itself to meet.
func watchPull(ctx context.Context, s *session, id string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	timer := time.AfterFunc(pullDelay, func() {
		defer close(done)
		response, _ := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id})
		job := response.GetJob()
		if job.GetRequest().GetImage() == "" || job.GetStatus().GetStartedAt() != nil {
			return
		}
		var meter pullMeter
		defer meter.clear()
		fromNow := &jobv1.StreamJobOutputRequest{Id: id, Start: &jobv1.StreamJobOutputRequest_TailBytes{}}
		for message, err := range s.Output(ctx, fromNow) {
			pull := message.GetPull()
			if pull != nil {
				meter.show(pull)
			} else if err != nil || len(message.GetOutput()) > 0 {
				return
			}
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-done
		}
	}
}
