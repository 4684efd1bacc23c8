package worker

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	maxSamples = 358 // besides those of the start and the end

	// A job is sampled less often as it ages, and an idle one costs one small read now and then.
	firstPause = 250 * time.Millisecond
	busyPause  = 2 * time.Second
	idlePause  = 32 * time.Second
	// freshness is how old the latest sample may be when somebody asks.
	freshness = 900 * time.Millisecond
	savePause = 30 * time.Second
)

// Sample is what an attempt had consumed by some time.
type Sample struct {
	Time  time.Time
	Usage Usage
	// MemoryBytes is the most that was seen needed, without cached files, since the sample before.
	MemoryBytes int64
}

// sampleFile is how samples are stored.
type sampleFile struct {
	Version int
	Samples []Sample
}

// series is the samples of an attempt that is running.
type series struct {
	mu      sync.Mutex  // guards the rest
	timer   *time.Timer // nil unless it is being sampled
	pause   time.Duration
	samples []Sample
	unsaved time.Time // since when some are
}

// livePeaks is the most that this worker has seen of a running attempt's memory. The final figures are the shim's.
type livePeaks struct {
	mu            sync.Mutex // guards the rest
	needed, cache int64
}

func (p *livePeaks) raise(needed, cache int64) (int64, int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.needed = max(p.needed, needed)
	p.cache = max(p.cache, cache)
	return p.needed, p.cache
}

// Samples returns the attempt's usage over time, from its start to its end or to now: at most 360
// samples or, if latest is not 0, only so many of the last. It has none if it never ran.
func (a *Attempt) Samples(latest int) []Sample {
	samples, live := a.liveSamples(latest)
	if !live {
		samples = a.readSamples()
	}
	r := a.view.Get()
	if r.StartedAt == 0 {
		return nil
	}
	start := Sample{Time: time.Unix(0, r.StartedAt)}
	samples = slices.DeleteFunc(samples, func(s Sample) bool {
		return !s.Time.After(start.Time) || r.Exit != nil && s.Time.UnixNano() >= r.Exit.At
	})
	samples = slices.Insert(samples, 0, start)
	if r.Exit != nil && !r.Exit.Lost {
		before := samples[len(samples)-1]
		samples = append(samples, before.next(time.Unix(0, r.Exit.At), newUsage(r.Exit.Usage, r.Network), before.MemoryBytes))
	}
	if len(samples) > 1 && samples[1].Usage.Network != nil {
		samples[0].Usage.Network = &NetworkUsage{}
	}
	return lastOf(samples, latest)
}

func lastOf(samples []Sample, count int) []Sample {
	if count > 0 && count < len(samples) {
		return samples[len(samples)-count:]
	}
	return samples
}

// next returns the sample that follows s. If the peak has risen, that was reached in between.
func (s Sample) next(at time.Time, usage Usage, memory int64) Sample {
	if usage.PeakMemoryBytes > s.Usage.PeakMemoryBytes {
		memory = usage.PeakMemoryBytes
	}
	return Sample{at, usage, memory}
}

func (a *Attempt) liveSamples(latest int) (_ []Sample, live bool) {
	s := &a.series
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return nil, false
	}
	n := len(s.samples)
	if n == 0 || time.Since(s.samples[n-1].Time) > freshness {
		a.sample()
	}
	return slices.Clone(lastOf(s.samples, latest)), true
}

func (a *Attempt) samplesPath() string { return filepath.Join(a.home, samplesName) }

// readSamples returns none where they are missing or torn, since they are not synced.
func (a *Attempt) readSamples() []Sample {
	var file sampleFile
	data, err := os.ReadFile(a.samplesPath())
	if err != nil || json.Unmarshal(data, &file) != nil || checkVersion(file.Version) != nil {
		return nil
	}
	return file.Samples
}

// saveSamples needs series.mu. On a full disk they are left out, as output would be.
func (a *Attempt) saveSamples() {
	data, err := json.Marshal(sampleFile{control.Version, a.series.samples})
	if err == nil && len(a.series.samples) > 0 {
		_ = os.WriteFile(a.samplesPath(), data, 0o600)
	}
	a.series.unsaved = time.Time{}
}

func (a *Attempt) startSampling() {
	s := &a.series
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.shim == nil { // it was adopted
		s.samples = a.readSamples()
	}
	for _, sample := range lastOf(s.samples, 1) {
		a.peaks.raise(sample.Usage.PeakMemoryBytes, sample.Usage.PeakCacheBytes)
	}
	s.pause = firstPause
	if a.manifest.Cgroup != nil {
		s.timer = time.AfterFunc(s.pause, a.sampleAgain)
	}
}

func (a *Attempt) stopSampling() {
	s := &a.series
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
		a.saveSamples()
		s.timer = nil
		s.samples = nil
	}
}

func (a *Attempt) sampleAgain() {
	s := &a.series
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return
	}
	if a.sample() {
		s.pause = min(max(time.Since(time.Unix(0, a.view.Get().StartedAt))/32, firstPause), busyPause)
	} else {
		s.pause = min(2*s.pause, idlePause)
	}
	if !s.unsaved.IsZero() && time.Since(s.unsaved) > savePause {
		a.saveSamples()
	}
	// Many jobs share a wake-up if they all keep to the same beat.
	s.timer.Reset(time.Until(time.Now().Add(s.pause + firstPause/2).Truncate(firstPause)))
}

// sample takes one, and reports whether the job has been busy. It needs series.mu.
func (a *Attempt) sample() (busy bool) {
	s := &a.series
	now := time.Now()
	var last Sample
	n := len(s.samples)
	if n > 0 {
		last = s.samples[n-1]
	}
	busy = a.manifest.Cgroup.CPUTime() > last.Usage.CPUTime
	if !busy && n > 1 && s.samples[n-2].Usage.CPUTime == last.Usage.CPUTime {
		s.samples[n-1].Time = now // two samples span any idle spell
		return false
	}
	usage, memory := a.liveUsage()
	s.samples = append(s.samples, last.next(now, usage, memory))
	if n == maxSamples {
		s.samples = thin(s.samples)
	}
	if s.unsaved.IsZero() {
		s.unsaved = now
	}
	return busy
}

// thin keeps the last sample in each of equal spans of time, and the last two of all.
func thin(samples []Sample) (kept []Sample) {
	first := samples[0].Time
	old := samples[:len(samples)-2]
	span := max(samples[len(samples)-1].Time.Sub(first)/(maxSamples/2), 1)
	for _, sample := range old {
		// With <=, this bounds them even if the clock was set back.
		n := len(kept)
		if n > 0 && min(sample.Time.Sub(first)/span, maxSamples/2) <= max(0, kept[n-1].Time.Sub(first)/span) {
			sample.MemoryBytes = max(sample.MemoryBytes, kept[n-1].MemoryBytes)
			kept = kept[:n-1]
		}
		kept = append(kept, sample)
	}
	return append(kept, samples[len(old):]...)
}
