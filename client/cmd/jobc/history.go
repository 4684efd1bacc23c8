package main

import (
	"math"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const sparkWidth = 40

// history draws a job's usage over its life, a line for each kind.
func history(samples []*jobv1.UsageSample, limits *jobv1.Limits) []string {
	if len(samples) < 2 {
		return []string{"it has not run here"}
	}
	last := samples[len(samples)-1]
	rows := [][]string{{"", "LATEST", "MOST", "OVER " + span(last.GetTime().AsTime().Sub(samples[0].GetTime().AsTime()))}}
	add := func(name string, limit float64, format func(float64) string, of func(rates, *jobv1.UsageSample) float64) {
		var values []float64
		for i, sample := range samples[1:] {
			values = append(values, of(ratesOf(samples[i], sample), sample))
		}
		most := slices.Max(values)
		rows = append(rows, []string{name, against(values[len(values)-1], limit, format), format(most), spark(samples, values, max(most, limit))})
	}
	add("CPU", limits.GetCpus(), percent, func(r rates, _ *jobv1.UsageSample) float64 { return r.cores })
	add("Memory", float64(limits.GetMemoryBytes()), amount, func(_ rates, s *jobv1.UsageSample) float64 { return float64(s.GetMemoryBytes()) })
	add("Read/s", float64(limits.GetIoBytesPerSecond()), amount, func(r rates, _ *jobv1.UsageSample) float64 { return r.read })
	add("Write/s", float64(limits.GetIoBytesPerSecond()), amount, func(r rates, _ *jobv1.UsageSample) float64 { return r.written })
	if last.GetNetwork() != nil {
		add("Net/s", 0, amount, func(r rates, _ *jobv1.UsageSample) float64 { return r.received + r.sent })
	}
	return columns(rows...)
}

// spark draws the values, each of which holds from one sample to the next, with top as the full height.
func spark(samples []*jobv1.UsageSample, values []float64, top float64) string {
	start := samples[0].GetTime().AsTime()
	length := max(1, float64(samples[len(samples)-1].GetTime().AsTime().Sub(start)))
	place := func(s *jobv1.UsageSample) float64 {
		return min(max(0, sparkWidth*float64(s.GetTime().AsTime().Sub(start))/length), sparkWidth)
	}
	bars := []rune("▁▂▃▄▅▆▇█")
	line := slices.Repeat([]rune{' '}, sparkWidth)
	for i, value := range values {
		for x := int(place(samples[i])); value > 0 && x < int(math.Ceil(place(samples[i+1]))); x++ {
			line[x] = max(line[x], bars[int(value/top*float64(len(bars)-1)+0.5)])
		}
	}
	return string(line)
}
