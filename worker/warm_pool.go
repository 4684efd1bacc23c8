package worker

import (
	"fmt"
	"slices"
	"sync"
)

// KeepWarm keeps up to count containers ready under a name, and returns once it has that many. An attempt with that
// [Spec.WarmPool] takes one if it has the same runtime, image, user, account, group and limits as like.
//
// If there are as many already, the oldest that was made for other attempts gives way, so the containers come to follow
// demand. With a count of 0, like is not looked at. The caller keeps the image's layers until KeepWarm has returned.
func (w *Worker) KeepWarm(name string, count int, like Spec) error {
	w.warm.filling.Lock()
	defer w.warm.filling.Unlock()
	var wanted shape
	if count > 0 {
		if !like.CanRunWarm() {
			return fmt.Errorf("%w: no warm container could take it", ErrInvalid)
		}
		l, err := newWarmLauncher(w, like)
		if err != nil {
			return err
		}
		wanted = l.shape()
	}
	for _, c := range w.warm.makeRoom(name, count, wanted) {
		c.discardWarm()
	}
	for range count {
		if !w.warm.hasRoom(name, count) {
			return nil
		}
		l, err := newWarmLauncher(w, like)
		if err != nil {
			return err
		}
		c, err := l.bootWarm()
		if err != nil {
			return err
		}
		w.warm.add(name, c)
	}
	return nil
}

// warmPool holds the warm containers that no attempt has taken.
type warmPool struct {
	filling sync.Mutex // held while containers are made, and taken before mu

	mu     sync.Mutex                  // guards the rest
	byName map[string][]*warmContainer // oldest first
	closed bool
}

func (p *warmPool) hasRoom(name string, count int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.closed && len(p.byName[name]) < count
}

func (p *warmPool) add(name string, c *warmContainer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName == nil {
		p.byName = map[string][]*warmContainer{}
	}
	p.byName[name] = append(p.byName[name], c)
}

// take returns a container of a shape, or nil.
func (p *warmPool) take(name string, wanted shape) *warmContainer {
	p.mu.Lock()
	defer p.mu.Unlock()
	ready := p.byName[name]
	i := slices.IndexFunc(ready, func(c *warmContainer) bool { return c.shape == wanted && shimLives(c.root) })
	if i < 0 {
		return nil
	}
	c := ready[i]
	p.byName[name] = slices.Delete(ready, i, i+1)
	return c
}

// makeRoom takes out and returns the containers that have died, those past count and, if that leaves no room, the oldest
// of another shape than the wanted one.
func (p *warmPool) makeRoom(name string, count int, wanted shape) (unwanted []*warmContainer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var kept []*warmContainer
	for _, c := range p.byName[name] {
		if len(kept) < count && shimLives(c.root) {
			kept = append(kept, c)
		} else {
			unwanted = append(unwanted, c)
		}
	}
	other := slices.IndexFunc(kept, func(c *warmContainer) bool { return c.shape != wanted })
	if len(kept) == count && other >= 0 {
		unwanted = append(unwanted, kept[other])
		kept = slices.Delete(kept, other, other+1)
	}
	if p.byName != nil {
		p.byName[name] = kept
	}
	return unwanted
}

// close discards all the containers, once any that is being made is ready.
func (p *warmPool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.filling.Lock()
	defer p.filling.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, ready := range p.byName {
		for _, c := range ready {
			c.discardWarm()
		}
	}
	p.byName = nil
}
