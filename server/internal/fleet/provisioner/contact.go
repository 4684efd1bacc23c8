package provisioner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/remote"
)

const (
	// tryTimeout bounds one try at an instance.
	tryTimeout = time.Minute
	// answerLasts is how long an instance that has answered is taken to be there.
	answerLasts = 5 * time.Second
)

// ErrNotReady is the error for an instance that can take no job now.
var ErrNotReady = errors.New("its instance stopped answering")

// await tries an instance until it answers, its time is up, or it is no longer wanted.
func (p *Provisioner) await(ctx context.Context, i *instance) {
	defer p.config.Changed()
	for pause := p.config.Poll / 8; p.try(ctx, i); pause = min(2*pause, p.config.Poll) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// try connects to an instance once, and reports whether another try is needed.
func (p *Provisioner) try(ctx context.Context, i *instance) (again bool) {
	p.mu.Lock()
	id := i.GetId()
	hostKey := i.GetHostKey()
	p.mu.Unlock()
	contact, err := p.connect(ctx, id, hostKey)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case ctx.Err() != nil || i.GetState() != connecting:
	case err == nil:
		if i.GetReadyAt() == nil {
			p.growing = backoff{}
		}
		i.State = ready
		i.Message = ""
		i.ReadyAt = cmp.Or(i.GetReadyAt(), timestamppb.Now())
		i.runtime = contact.Runtime
		i.answered = time.Now()
		i.Address = Brief(contact.Address)
		i.Platform = Brief(contact.Platform)
		i.HostKey = contact.HostKey
		p.config.Logger.Info("an instance is ready", "instance", id, "address", i.GetAddress())
	case errors.Is(err, remote.ErrMismatch):
		i.Message = Brief(err)
		p.refuse(i, jobv1.ScalingCause_SCALING_CAUSE_MISMATCH)
	default:
		i.Message = Brief(err)
		again = time.Now().Before(i.deadline)
		if !again {
			p.refuse(i, jobv1.ScalingCause_SCALING_CAUSE_UNREACHABLE)
		}
	}
	i.trying = again
	return again
}

// connect asks the provider how to reach an instance, and tries that once. At most [maxTries] do so at a time.
func (p *Provisioner) connect(ctx context.Context, id, hostKey string) (Contact, error) {
	select {
	case p.tries <- struct{}{}:
		defer func() { <-p.tries }()
	case <-ctx.Done():
		return Contact{}, ctx.Err()
	}
	asking, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	info, err := p.config.Group.ConnectInfo(asking, id)
	if err != nil {
		return Contact{}, err
	}
	trying, cancel := context.WithTimeout(ctx, min(tryTimeout, p.config.ReadyTimeout))
	defer cancel()
	return p.config.Connect(trying, info, hostKey)
}

// Reach returns the runtime for a job that has been given an instance. It first makes sure that the
// instance is still there, since a job that is handed to a dead one fails.
func (p *Provisioner) Reach(ctx context.Context, id string) (worker.Runtime, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.instances[id]
	if i == nil || i.runtime == nil {
		return nil, ErrNotReady
	}
	if time.Since(i.answered) < answerLasts {
		return i.runtime, nil
	}
	runtime := i.runtime
	p.mu.Unlock()
	trying, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	_, err := runtime.Probe(trying)
	p.mu.Lock()
	if err == nil {
		i.answered = time.Now()
		return runtime, nil
	}
	if ctx.Err() == nil && i.GetState() == ready {
		i.State = connecting
		i.Message = Brief(err)
		i.runtime = nil
		i.deadline = time.Now().Add(p.config.LostAfter)
		p.wake.Notify()
	}
	return nil, ErrNotReady
}
