package worker

import (
	"slices"
	"time"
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

// maxSamples is how many samples are kept, besides those of the start and the end.
const maxSamples = 358

// Samples returns the attempt's usage over time, from its start to its end or to now: at most 360
// samples or, if latest is not 0, only so many of the last. It has none if it never ran.
func (a *Attempt) Samples(latest int) []Sample {
	samples := a.sampler.latest(latest)
	r := a.view.Get()
	if r.StartedAt == 0 {
		return nil
	}
	start := Sample{Time: time.Unix(0, r.StartedAt)}
	samples = slices.DeleteFunc(samples, func(s Sample) bool {
		afterEnd := r.Exit != nil && s.Time.UnixNano() >= r.Exit.At
		return afterEnd || !s.Time.After(start.Time)
	})
	samples = slices.Insert(samples, 0, start)
	if r.Exit != nil && !r.Exit.Lost {
		last := samples[len(samples)-1]
		end := last.next(time.Unix(0, r.Exit.At), newUsage(r.Exit.Usage, r.Network), last.MemoryBytes)
		samples = append(samples, end)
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

// next returns the sample that follows s. If the peak of memory has risen, the job reached it between the two.
func (s Sample) next(at time.Time, usage Usage, memory int64) Sample {
	if usage.PeakMemoryBytes > s.Usage.PeakMemoryBytes {
		memory = usage.PeakMemoryBytes
	}
	return Sample{Time: at, Usage: usage, MemoryBytes: memory}
}

// thin halves the samples. It divides their time into equal spans and keeps the last sample of each, with the span's
// highest memory. The last two samples of all stay as they are.
func thin(samples []Sample) (kept []Sample) {
	const spans = maxSamples / 2
	first := samples[0].Time
	length := max(samples[len(samples)-1].Time.Sub(first)/spans, 1)
	spanOf := func(s Sample) time.Duration { return s.Time.Sub(first) / length }

	older := samples[:len(samples)-2]
	for _, sample := range older {
		// Clamping, and <= rather than ==, bound the count even if the clock was set back.
		n := len(kept)
		sameSpan := n > 0 && min(spanOf(sample), spans) <= max(0, spanOf(kept[n-1]))
		if sameSpan {
			sample.MemoryBytes = max(sample.MemoryBytes, kept[n-1].MemoryBytes)
			kept = kept[:n-1]
		}
		kept = append(kept, sample)
	}
	return append(kept, samples[len(older):]...)
}
