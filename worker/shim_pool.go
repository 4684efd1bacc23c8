package worker

import (
	"cmp"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	// sparesPerKind is how many shims of each kind wait for an attempt, until none has come for spareLife.
	sparesPerKind = 2
	spareLife     = time.Minute
	// refillDelay keeps the start of a new spare out of the way of the job that took one.
	refillDelay = 20 * time.Millisecond
)

// shimPool starts shims and, with [Config.Spares], keeps a few started ahead.
type shimPool struct {
	program    string
	cgroupDir  string // where shims run, or "" on a host without cgroups
	keepSpares bool

	starting sync.WaitGroup // the goroutines that start spares

	mu     sync.Mutex          // guards the rest
	kinds  map[uintptr]*spares // by the flags that make their namespaces
	expiry *time.Timer
	closed bool
}

// spares are the waiting shims that have the same namespaces.
type spares struct {
	ready    []*freshShim
	starting int
}

// obtain returns a shim that has been handed an attempt's files.
func (p *shimPool) obtain(attr syscall.SysProcAttr, files [control.HandedFiles]*os.File) (*freshShim, error) {
	spare := p.takeSpare(attr)
	switch {
	case spare == nil:
	case spare.stale():
		spare.discard()
	case spare.handOver(files) == nil:
		return spare, nil
	}
	shim, err := startFreshShim(p.program, p.cgroupDir, attr)
	if err != nil {
		return nil, err
	}
	return shim, shim.handOver(files)
}

// takeSpare returns a waiting shim, or nil. Either way it starts more for the attempts to come.
func (p *shimPool) takeSpare(attr syscall.SysProcAttr) *freshShim {
	if !p.keepSpares {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.kinds == nil {
		p.kinds = map[uintptr]*spares{}
		p.expiry = time.AfterFunc(spareLife, p.discardSpares)
	}
	p.expiry.Reset(spareLife)
	kind := cmp.Or(p.kinds[attr.Cloneflags], &spares{})
	p.kinds[attr.Cloneflags] = kind

	var taken *freshShim
	if len(kind.ready) > 0 {
		taken = kind.ready[0]
		kind.ready = kind.ready[1:]
	}
	delay := refillDelay
	if taken != nil && len(kind.ready) == 0 { // attempts are coming faster than spares
		delay = 0
	}
	for !p.closed && len(kind.ready)+kind.starting < sparesPerKind {
		kind.starting++
		p.starting.Go(func() {
			time.Sleep(delay)
			p.addSpare(kind, attr)
		})
	}
	return taken
}

func (p *shimPool) addSpare(kind *spares, attr syscall.SysProcAttr) {
	spare, err := startFreshShim(p.program, p.cgroupDir, attr)
	p.mu.Lock()
	defer p.mu.Unlock()
	kind.starting--
	if err == nil { // an error shows again when an attempt needs a shim
		kind.ready = append(kind.ready, spare)
	}
}

func (p *shimPool) discardSpares() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kind := range p.kinds {
		for _, shim := range kind.ready {
			shim.discard()
		}
		kind.ready = nil
	}
}

func (p *shimPool) close() {
	p.mu.Lock()
	p.closed = true
	if p.expiry != nil {
		p.expiry.Stop()
	}
	p.mu.Unlock()
	p.starting.Wait()
	p.discardSpares()
}
