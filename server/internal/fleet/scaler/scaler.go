// Package scaler gives out the slots of a fleet's instances, and decides how many of those there should
// be. It has no clock, and neither creates nor deletes anything itself.
package scaler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Rules are a fleet's settings.
type Rules struct {
	Capacity     int // of an instance, in slots
	MaxInstances int
	MaxUses      int // 0 is unlimited
	MaxGrowth    int // instances that are coming at once
	// Shared lets an instance have more than one user's jobs.
	Shared bool
	// Idle applies unless one of Schedules does.
	Idle      Idle
	Schedules []Schedule
}

// Phase is how far along its life an instance is.
type Phase int

// The phases. Only the first three count toward the maximum.
const (
	Coming Phase = iota
	Ready
	Leaving
	Gone
)

// Instance is what the scaler knows of a machine.
type Instance struct {
	ID    string
	Phase Phase
	// Retired is set once it is to get no more jobs.
	Retired jobv1.ScalingCause
	// User is whose job it ran first, and Shared is whether it has run another user's since.
	User       string
	Shared     bool
	Uses, Busy int
	// IdleSince is when it became ready, or its last job ended.
	IdleSince time.Time

	takenAt time.Time // when its user's first job came
}

// Scaler is not safe for concurrent use. The zero value has no instances.
type Scaler struct {
	Rules Rules

	instances []Instance // oldest first
	index     map[string]int
	holds     map[string]string // the instance of each slot that is taken, by the slot's key
}

// Clone returns a copy that can be changed separately.
func (s *Scaler) Clone() *Scaler {
	return &Scaler{s.Rules, slices.Clone(s.instances), maps.Clone(s.index), maps.Clone(s.holds)}
}

// Instance returns the instance with an id, if it is known.
func (s *Scaler) Instance(id string) (_ Instance, known bool) {
	if at, known := s.index[id]; known {
		return s.instances[at], true
	}
	return Instance{}, false
}

func (s *Scaler) find(id string) *Instance {
	if s.index == nil {
		s.index = map[string]int{}
		s.holds = map[string]string{}
	}
	if _, known := s.index[id]; !known {
		s.index[id] = len(s.instances)
		s.instances = append(s.instances, Instance{ID: id, Phase: Gone})
	}
	return &s.instances[s.index[id]]
}

// Restore sets all that is known of an instance, but for the slots that are held.
func (s *Scaler) Restore(stored Instance) {
	i := s.find(stored.ID)
	stored.Busy = i.Busy
	*i = stored
}

// Hold notes a slot that was acquired from an earlier scaler.
func (s *Scaler) Hold(key, id string) {
	s.find(id).Busy++
	s.holds[key] = id
}

// Observe notes an instance's phase. One that is leaving never comes back.
func (s *Scaler) Observe(id string, phase Phase, now time.Time) {
	i := s.find(id)
	if i.Phase == Leaving && phase != Gone {
		return
	}
	i.Phase = phase
	if phase == Ready && i.IdleSince.IsZero() {
		i.IdleSince = now
	}
}

// Retire gives an instance no more jobs. The first cause holds.
func (s *Scaler) Retire(id string, cause jobv1.ScalingCause) {
	if at, known := s.index[id]; known {
		s.instances[at].Retired = cmp.Or(s.instances[at].Retired, cause)
	}
}

// Forget drops those of the instances that are gone and have no slot held.
func (s *Scaler) Forget(ids ...string) {
	for _, id := range ids {
		i, known := s.Instance(id)
		if known && i.Phase == Gone && i.Busy == 0 {
			delete(s.index, id)
		}
	}
	if len(s.index) == len(s.instances) {
		return
	}
	s.instances = slices.DeleteFunc(s.instances, func(i Instance) bool {
		_, kept := s.index[i.ID]
		return !kept
	})
	for at, i := range s.instances {
		s.index[i.ID] = at
	}
}

// free returns how many more jobs an instance can take now, or once it is ready.
func (s *Scaler) free(i *Instance) int {
	free := s.Rules.Capacity - i.Busy
	if i.Phase > Ready || i.Retired != 0 || (i.Shared && !s.Rules.Shared) {
		return 0
	}
	if s.Rules.MaxUses > 0 {
		free = min(free, s.Rules.MaxUses-i.Uses)
	}
	return max(0, free)
}

// owner returns the only user who may have an instance, if there is one.
func (s *Scaler) owner(i *Instance) string {
	if s.Rules.Shared {
		return ""
	}
	return i.User
}

// Acquire holds a slot for a user's job under a key, and returns its instance. To repeat it changes nothing.
// It fills the instances that are busiest or were last used, so that the others can go.
func (s *Scaler) Acquire(key, user string, now time.Time) (id string, ok bool) {
	if id, held := s.holds[key]; held {
		return id, true
	}
	var best *Instance
	for at := range s.instances {
		i := &s.instances[at]
		takenByAnother := s.owner(i) != "" && s.owner(i) != user
		if i.Phase != Ready || s.free(i) == 0 || takenByAnother {
			continue
		}
		if best == nil || fillsBefore(i, best) {
			best = i
		}
	}
	if best == nil {
		return "", false
	}
	if best.User == "" {
		best.User = user
		best.takenAt = now
	}
	best.Shared = best.Shared || best.User != user
	best.Uses++
	best.Busy++
	s.holds[key] = best.ID
	return best.ID, true
}

// fillsBefore prefers the busier instance, then one that has been used at all, and then the one that was used last.
func fillsBefore(a, b *Instance) bool {
	order := cmp.Or(
		cmp.Compare(a.Busy, b.Busy),
		cmp.Compare(min(1, a.Uses), min(1, b.Uses)),
		a.IdleSince.Compare(b.IdleSince),
	)
	return order > 0
}

// Release frees the slot that a key holds, if any.
func (s *Scaler) Release(key string, now time.Time) {
	if id, held := s.holds[key]; held {
		i := s.find(id)
		i.Busy--
		i.IdleSince = now
		delete(s.holds, key)
	}
}
