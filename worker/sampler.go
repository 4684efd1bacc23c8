package worker

import (
	"encoding/json"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
	"github.com/jobd/jobd/worker/internal/trace"
)

const (
	// A job is sampled less often as it ages, and an idle one costs one small read now and then.
	firstPause = 250 * time.Millisecond
	busyPause  = 2 * time.Second
	idlePause  = 32 * time.Second
	// freshness is how old the latest sample may be when somebody asks.
	freshness = 900 * time.Millisecond
	savePause = 30 * time.Second
)

// sampler reads what a running attempt consumes, and keeps samples of that over time.
type sampler struct {
	cgroup   *cgroup.Paths // nil if the attempt has none, and so is never sampled
	path     string        // of the sampleFile
	view     *notify.Value[record]
	network  atomic.Pointer[trace.Scope] // set while the tracer has counted the job's bytes from its start
	activity activity

	mu           sync.Mutex  // guards the rest
	timer        *time.Timer // nil unless the attempt is being sampled
	pause        time.Duration
	samples      []Sample
	unsavedSince time.Time // zero if the file has all the samples
}

// usage returns what the job has consumed so far, and the memory that it needs now.
func (s *sampler) usage() (_ Usage, memory int64) {
	counters, memory := s.readCgroup()
	return newUsage(counters, s.networkUsage()), memory
}

// readCgroup returns zeros if the cgroup is gone.
func (s *sampler) readCgroup() (counters cgroup.Usage, memory int64) {
	if s.cgroup == nil {
		return counters, 0
	}
	group, err := s.cgroup.Open()
	if err != nil {
		return counters, 0
	}
	defer group.Close()
	reading := group.Memory()
	counters = group.Usage()
	counters.PeakMemory, counters.PeakCache = s.activity.add(reading.Needed, reading.Cache, counters.CPU)
	return counters, reading.Needed
}

// networkUsage returns nil unless the job's bytes have been counted from its start.
func (s *sampler) networkUsage() *trace.Network {
	scope := s.network.Load()
	if scope == nil {
		return nil
	}
	return new(scope.Network())
}

// start begins to sample. For an adopted attempt, it goes on from what the last worker saved.
func (s *sampler) start(adopted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if adopted {
		s.samples = s.load()
	}
	var seen Usage
	if len(s.samples) > 0 {
		seen = s.samples[len(s.samples)-1].Usage
	}
	s.activity.resume(seen.PeakMemoryBytes, seen.PeakCacheBytes)
	s.pause = firstPause
	if s.cgroup != nil {
		s.timer = time.AfterFunc(s.pause, s.tick)
	}
}

// stop saves the samples, and frees their memory.
func (s *sampler) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return
	}
	s.timer.Stop()
	s.save()
	s.timer = nil
	s.samples = nil
}

// latest returns at least the last count samples, or all for a count of 0. For a running job, the last one is fresh.
func (s *sampler) latest(count int) []Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return s.load()
	}
	n := len(s.samples)
	if n == 0 || time.Since(s.samples[n-1].Time) > freshness {
		s.sample()
	}
	return slices.Clone(lastOf(s.samples, count))
}

// tick takes a sample, and sets the timer for the next.
func (s *sampler) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return
	}
	busy := s.sample()
	if busy {
		age := time.Since(time.Unix(0, s.view.Get().StartedAt))
		s.pause = min(max(age/32, firstPause), busyPause)
	} else {
		s.pause = min(2*s.pause, idlePause)
	}
	if !s.unsavedSince.IsZero() && time.Since(s.unsavedSince) > savePause {
		s.save()
	}
	// Rounding the time lets many jobs share one wake-up.
	next := time.Now().Add(s.pause + firstPause/2).Truncate(firstPause)
	s.timer.Reset(time.Until(next))
}

// sample takes one, and reports whether the job has used the CPU since the last. It needs s.mu.
func (s *sampler) sample() (busy bool) {
	now := time.Now()
	var last Sample
	n := len(s.samples)
	if n > 0 {
		last = s.samples[n-1]
	}
	busy = s.cgroup.CPUTime() > last.Usage.CPUTime
	wasIdle := n > 1 && s.samples[n-2].Usage.CPUTime == last.Usage.CPUTime
	if wasIdle && !busy {
		s.samples[n-1].Time = now // two samples are enough to span any idle spell
		return false
	}

	usage, memory := s.usage()
	s.samples = append(s.samples, last.next(now, usage, memory))
	if n == maxSamples {
		s.samples = thin(s.samples)
	}
	if s.unsavedSince.IsZero() {
		s.unsavedSince = now
	}
	return busy
}

// load returns the saved samples. The file is never synced, so one that is missing or torn counts as empty.
func (s *sampler) load() []Sample {
	data, err := os.ReadFile(s.path)
	if err != nil {
		return nil
	}
	var file sampleFile
	if json.Unmarshal(data, &file) != nil || checkVersion(file.Version) != nil {
		return nil
	}
	return file.Samples
}

// save needs s.mu. On a full disk the samples are left out, as output would be.
func (s *sampler) save() {
	if len(s.samples) > 0 {
		data, err := json.Marshal(sampleFile{Version: control.Version, Samples: s.samples})
		if err == nil {
			_ = os.WriteFile(s.path, data, 0o600)
		}
	}
	s.unsavedSince = time.Time{}
}
