package image

import (
	"context"
	"time"
)

const (
	// recordVersion is that of a record and its layers. Version 1 has no user, no stop signal and no set-ID bits.
	recordVersion = 2
	// outdatedUser is who a job is in an image of version 1, as it was in the release that fetched that.
	outdatedUser = "65534:65534"
	// renewalPause is how long an outdated image is used as it is, once it could not be fetched again.
	renewalPause = 10 * time.Minute
)

func (r *record) outdated() bool { return r.Version < recordVersion }

// renew swaps a lease on an outdated image for one on the same digest, fetched again. If that cannot be had, the old one
// serves. So it does for a pinned reference, since a checkpoint goes on with the files that it had.
func (s *Store) renew(ctx context.Context, want request, old *Lease, options Options) (*Lease, error) {
	s.mu.Lock()
	due := old.record.outdated() && want.ref.pin == "" && time.Now().After(old.record.renewAfter)
	s.mu.Unlock()
	if !due {
		return old, nil
	}
	lease, err := s.pull(ctx, request{ref: want.ref.Pin(old.Digest), renewed: true}, options)
	if err == nil {
		old.Close()
		s.replaceOutdated(want, lease.record)
		return lease, nil
	}
	if ctx.Err() != nil {
		old.Close()
		return nil, err
	}
	s.dir.log.Warn("an image that an earlier release cached cannot be fetched again, so its USER is unknown and its jobs run as 65534",
		"image", want.ref.String(), "error", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	old.record.renewAfter = time.Now().Add(renewalPause)
	return old, nil
}

// replaceOutdated makes a name stand for a renewed image, unless its tag has been looked up again meanwhile.
func (s *Store) replaceOutdated(want request, renewed *record) {
	s.catalog.saving.Lock()
	defer s.catalog.saving.Unlock()
	name := want.ref.cacheName()
	s.mu.Lock()
	current := s.catalog.names[name]
	replacement := *renewed
	s.mu.Unlock()
	if current == nil || !current.outdated() {
		return
	}
	replacement.asked = current.asked // the tag itself has not been looked up
	if err := s.catalog.save(replacement, name, want.stamp); err != nil {
		s.dir.log.Warn("cannot record a renewed image", "image", want.ref.String(), "error", err)
	}
}
