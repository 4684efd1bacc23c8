package provisioner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/provider"
)

const (
	// CallTimeout bounds a call to a provider.
	CallTimeout = 2 * time.Minute
	// idleFactor is how many times longer the pause between listings is while nothing is changing.
	idleFactor     = 6
	longestBackoff = 5 * time.Minute
)

// backoff spaces out what keeps failing.
type backoff struct {
	pause   time.Duration
	next    time.Time
	problem string
}

func (b *backoff) due() bool { return !time.Now().Before(b.next) }

// fail doubles the pause, which begins at first. Failures within one pause count as one.
func (b *backoff) fail(first time.Duration, problem string) {
	b.problem = problem
	if b.due() {
		b.pause = min(max(first, 2*b.pause), longestBackoff)
		b.next = time.Now().Add(b.pause + rand.N(b.pause/4+1))
	}
}

// Brief shortens a message from a provider or an instance, and makes it valid text, so that it can be stored.
func Brief(said any) string { return strings.ToValidUTF8(fmt.Sprintf("%.500s", said), "\uFFFD") }

// Run makes the calls to the provider, until ctx ends.
func (p *Provisioner) Run(ctx context.Context) {
	defer p.tasks.Wait()
	for ctx.Err() == nil {
		if p.config.InCharge() {
			p.decrease(ctx)
			p.increase(ctx)
		}
		pause := p.update(ctx)
		p.config.Changed()
		select {
		case <-time.After(pause):
		case <-p.wake:
		case <-ctx.Done():
		}
	}
}

// call makes one call to the provider, and describes any failure. The caller holds p.mu, which is released during the call.
func (p *Provisioner) call(ctx context.Context, what string, method func(context.Context) error) (problem string) {
	p.mu.Unlock()
	defer p.mu.Lock()
	bounded, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	err := method(bounded)
	if err == nil {
		return ""
	}
	if ctx.Err() == nil {
		p.config.Logger.Warn("the provider could not "+what, "error", Brief(err))
	}
	return "the provider could not " + what + ": " + Brief(err)
}

// increase asks the provider for the instances that [Provisioner.Increase] has wanted since the last call.
func (p *Provisioner) increase(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := p.unsent
	accepted := 0
	if count == 0 {
		return
	}
	problem := p.call(ctx, "create instances", func(ctx context.Context) (err error) {
		accepted, err = p.config.Group.Increase(ctx, count)
		if err == nil && accepted < count {
			err = fmt.Errorf("it accepted %d of %d", accepted, count)
		}
		return err
	})
	// After an error, more instances may be coming than the provider says, so only the next listing allows more growth.
	p.pending += max(0, accepted)
	p.unsent = 0
	p.listed = false
	if problem != "" {
		p.growing.fail(p.config.Poll, problem)
	}
}

// decrease asks the provider to delete the instances that should go, and that it is not deleting yet.
func (p *Provisioner) decrease(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ids, accepted []string
	for _, i := range p.sorted() {
		if i.GetState() == deleting && !i.dying && i.asking.due() {
			i.asking.fail(2*p.config.Poll, "")
			ids = append(ids, i.GetId())
		}
	}
	if ids == nil {
		return
	}
	problem := p.call(ctx, "delete instances", func(ctx context.Context) (err error) {
		accepted, err = p.config.Group.Decrease(ctx, ids)
		return err
	})
	for _, id := range ids {
		i := p.instances[id]
		if i != nil && problem != "" && !slices.Contains(accepted, id) {
			i.Message = problem
		}
	}
}

// update lists the provider's instances, if that is due. It returns how long it is until the next listing.
func (p *Provisioner) update(ctx context.Context) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.listing.due() {
		return time.Until(p.listing.next)
	}
	var group provider.Group
	problem := p.call(ctx, "list the instances", func(ctx context.Context) (err error) {
		group, err = p.config.Group.Update(ctx)
		if err == nil && slices.ContainsFunc(group.Instances, hasBinaryID) {
			return errors.New("an id is not text")
		}
		return err
	})
	if problem != "" {
		p.listing.fail(p.config.Poll, problem)
		p.listed = false
		return time.Until(p.listing.next)
	}
	p.listing = backoff{}
	p.listed = true
	p.everListed = true
	p.pending = max(0, group.Pending)
	p.reconcile(ctx, group.Instances)
	if p.changing() {
		return p.config.Poll
	}
	return idleFactor * p.config.Poll
}

func hasBinaryID(i provider.Instance) bool {
	return !utf8.ValidString(i.ID) || strings.ContainsRune(i.ID, 0)
}

// reconcile makes the records agree with a listing.
func (p *Provisioner) reconcile(ctx context.Context, listing []provider.Instance) {
	present := map[string]bool{}
	for _, listed := range listing {
		present[listed.ID] = true
		p.observe(ctx, listed)
	}
	// Keep a cause only for each instance that is still to come.
	awaited := p.pending + p.unsent
	p.causes = p.causes[max(0, len(p.causes)-awaited):]

	for id, i := range p.instances {
		if present[id] {
			continue
		}
		if i.advance(deleted, jobv1.ScalingCause_SCALING_CAUSE_VANISHED) {
			p.config.Logger.Info("an instance is gone", "instance", id)
		}
	}
}

// changing reports whether any instance is on its way in or out.
func (p *Provisioner) changing() bool {
	for _, i := range p.instances {
		if i.GetState() != ready && i.GetState() != retired && i.GetState() != deleted {
			return true
		}
	}
	return p.pending > 0
}

// observe updates the record of an instance that the provider has listed.
func (p *Provisioner) observe(ctx context.Context, listed provider.Instance) {
	i := p.instances[listed.ID]
	isNew := i == nil || (i.GetState() == deleted && p.config.Reused)
	if isNew {
		i = &instance{Instance: &jobv1.Instance{
			Id:        listed.ID,
			State:     creating,
			Cause:     jobv1.ScalingCause_SCALING_CAUSE_ADOPTED,
			CreatedAt: timestamppb.Now(),
		}}
		p.instances[listed.ID] = i
		i.deadline = time.Now().Add(p.config.ReadyTimeout)
		if len(p.causes) > p.unsent {
			i.Cause = p.causes[0]
			p.causes = p.causes[1:]
		}
	} else if i.GetState() == deleted { // a listing missed it, and it has been replaced
		i.State = retired
		i.DeletedAt = nil
	}
	if listed.Message != "" {
		i.Message = Brief(listed.Message)
	}
	i.dying = listed.State == provider.Deleting
	switch {
	case i.dying:
		i.advance(retired, jobv1.ScalingCause_SCALING_CAUSE_VANISHED)
	case listed.State == provider.Failed:
		p.refuse(i, jobv1.ScalingCause_SCALING_CAUSE_FAILED)
	case i.GetState() >= ready:
	case listed.State == provider.Running:
		i.State = connecting
		if !i.trying {
			i.trying = true
			p.tasks.Go(func() { p.await(ctx, i) })
		}
	case time.Now().After(i.deadline):
		i.Message = fmt.Sprintf("it was not running within %v", p.config.ReadyTimeout)
		p.refuse(i, jobv1.ScalingCause_SCALING_CAUSE_UNREACHABLE)
	}
}

// refuse retires an instance that has failed. If it never worked, the next are likely not to either.
func (p *Provisioner) refuse(i *instance, cause jobv1.ScalingCause) {
	if !i.advance(retired, cause) {
		return
	}
	p.config.Logger.Warn("an instance has failed", "instance", i.GetId(), "error", i.GetMessage())
	if i.GetReadyAt() == nil {
		p.growing.fail(p.config.Poll, fmt.Sprintf("the instance %s failed: %s", i.GetId(), i.GetMessage()))
	}
}
