package api

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
)

const (
	// recheckPeriod is how long a call can outlast its caller's right to it.
	recheckPeriod = time.Second
	// maxUserBytes bounds the memory that one user's requests and unread answers hold.
	maxUserBytes = 128 << 20
	// smallCall is how much a call may hold even past that bound, so that a stop still gets through.
	smallCall = 4 << 10
)

// calls lets calls in, holds each user to their limits, and ends the calls of a user who loses the right to them.
type calls struct {
	trust  *pki.Trust
	policy func() *policy.Policy

	mu    sync.Mutex // guards the rest, and each load's counts
	open  map[*call]bool
	loads map[string]*load // by user
}

// load is what one user has open.
type load struct {
	streams int
	others  int
	bytes   atomic.Int64
}

// countFor returns the count that calls with a rule go toward, and what the user is told that it counts.
func (l *load) countFor(r rule) (count *int, name string) {
	if r.stream {
		return &l.streams, "streams and waits"
	}
	return &l.others, "calls"
}

// call is a request that has been let in.
type call struct {
	caller   *caller
	rule     rule
	cancel   context.CancelCauseFunc
	response *http.ResponseController
	load     *load
	held     atomic.Int64 // its part of load.bytes
}

func newCalls(trust *pki.Trust, current func() *policy.Policy) *calls {
	return &calls{trust: trust, policy: current, open: map[*call]bool{}, loads: map[string]*load{}}
}

// authorize lets a call in by its rule, and keeps track of it while it lasts.
func (cs *calls) authorize(rule rule, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		c := &call{caller: callerOf(ctx), rule: rule, cancel: cancel, response: http.NewResponseController(w)}
		if err := cs.add(c); err != nil {
			refuse(w, r, err)
			return
		}
		defer cs.remove(c)

		r = r.WithContext(ctx)
		if !rule.bulk {
			r.Body = meteredBody{r.Body, c}
		}
		next.ServeHTTP(w, r)
	})
}

// add admits a call that its rule allows, and counts it against its user's limit on open calls.
func (cs *calls) add(c *call) error {
	if err := c.rule.check(c.caller.User); err != nil {
		return err
	}
	limit := int(cs.policy().Config.MaxUserStreams)
	user := c.caller.GetName()

	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.loads[user] == nil {
		cs.loads[user] = &load{}
	}
	c.load = cs.loads[user]
	count, name := c.load.countFor(c.rule)
	if *count >= limit {
		return tooBusy("you have too many %s open: the limit is %d (the server's --max-user-streams)", name, limit)
	}
	*count++
	cs.open[c] = true
	c.caller.call = c
	return nil
}

func (cs *calls) remove(c *call) {
	c.load.bytes.Add(-c.held.Load())
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.open, c)
	count, _ := c.load.countFor(c.rule)
	*count--
}

// charge counts memory that the call takes.
func (c *call) charge(bytes int) error {
	held := c.held.Add(int64(bytes))
	total := c.load.bytes.Add(int64(bytes))
	if total > maxUserBytes && held > smallCall {
		return tooBusy("your open requests and unread answers are together larger than the limit of %d MiB", maxUserBytes>>20)
	}
	return nil
}

// meteredBody charges all that is read of a request to its call.
type meteredBody struct {
	io.ReadCloser
	call *call
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if tooMuch := b.call.charge(n); tooMuch != nil {
		return 0, tooMuch
	}
	return n, err
}

// end cancels a call, and frees its handler even from a client that has stopped reading or writing.
func (cs *calls) end(c *call, cause error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if !cs.open[c] { // a response must not be touched once it has been served
		return
	}
	delete(cs.open, c)
	c.cancel(cause)
	_ = c.response.SetReadDeadline(time.Now().Add(recheckPeriod))
	_ = c.response.SetWriteDeadline(time.Now().Add(recheckPeriod))
}

func (cs *calls) keepRechecking(ctx context.Context) {
	ticks := time.Tick(recheckPeriod)
	for {
		select {
		case <-ticks:
			cs.recheck()
		case <-ctx.Done():
			return
		}
	}
}

// verdict is who the holder of some credentials is now, or why they are nobody.
type verdict struct {
	user policy.User
	err  error
}

// recheck ends the calls that would no longer be let in.
func (cs *calls) recheck() {
	cs.mu.Lock()
	open := slices.Collect(maps.Keys(cs.open))
	cs.mu.Unlock()

	verdicts := map[string]verdict{} // by credentials, since one user can have thousands of calls
	for _, c := range open {
		if c.caller.path == healthCheck { // it may be no user's
			continue
		}
		now, known := verdicts[c.caller.credentials()]
		if !known {
			now, known = cs.identifyAgain(c.caller)
		}
		if !known {
			continue
		}
		verdicts[c.caller.credentials()] = now
		if err := c.mayGoOn(now); err != nil {
			cs.end(c, err)
		}
	}
}

// identifyAgain reports false if the store has failed, which is no judgement of the user.
func (cs *calls) identifyAgain(c *caller) (now verdict, known bool) {
	if err := cs.trust.Check(c.peer); err != nil {
		return verdict{err: connect.NewError(connect.CodeUnauthenticated, err)}, true
	}
	if c.local != nil {
		now.user, now.err = cs.policy().FindPeer(c.local.uid)
	} else {
		now.user, now.err = cs.policy().FindCaller(c.peer.Name, c.peer.Own)
	}
	return now, now.err == nil || errors.Is(now.err, policy.ErrDenied)
}

func (c *call) mayGoOn(now verdict) error {
	if now.err != nil {
		return now.err
	}
	if err := c.rule.check(now.user); err != nil {
		return err
	}
	lostOthersJobs := c.caller.Reach() == "" && now.user.Reach() != ""
	lostAdmin := c.caller.IsAdmin() && !now.user.IsAdmin()
	becameAnother := now.user.GetName() != c.caller.GetName() // an entry has joined their account
	if lostOthersJobs || lostAdmin || becameAnother {
		return errorf(connect.CodeUnavailable, "what you may see has changed; ask again")
	}
	return nil
}
