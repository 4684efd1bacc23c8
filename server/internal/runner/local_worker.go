package runner

import (
	"github.com/jobd/jobd/worker"
)

// LocalWorker returns the [Worker] that starts attempts on this machine. It takes nil on a node that only serves the API.
func LocalWorker(w *worker.Worker) Worker { return localWorker{w} }

type localWorker struct{ *worker.Worker }

func (w localWorker) Start(spec worker.Spec) (Attempt, error) { return asAttempt(w.Worker.Start(spec)) }

func (w localWorker) Attempt(id worker.ID) (Attempt, error) { return asAttempt(w.Worker.Attempt(id)) }

// ExpectedMemory, Disk and Running are the only methods that are called on a node with no worker, since such a node claims nothing.
func (w localWorker) ExpectedMemory() map[string]int64 {
	if w.Worker == nil {
		return nil
	}
	return w.Worker.ExpectedMemory()
}

func (w localWorker) Disk() worker.Disk {
	if w.Worker == nil {
		return worker.Disk{}
	}
	return w.Worker.Disk()
}

func (w localWorker) Running() []Attempt {
	if w.Worker == nil {
		return nil
	}
	var attempts []Attempt
	for _, attempt := range w.Worker.Running() {
		attempts = append(attempts, attempt)
	}
	return attempts
}

func asAttempt(attempt *worker.Attempt, err error) (Attempt, error) {
	if err != nil {
		return nil, err
	}
	return attempt, nil
}
