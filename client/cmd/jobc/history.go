package main

import (
	"math"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const sparkWidth = 40

// history draws a job's usage over its life, with a line for each resource.
func history(samples []*jobv1.UsageSample, limits *jobv1.Limits) []string {
	if len(samples) < 2 {
		return []string{"it has not run here"}
	}
	// Each series has a value for each interval between two samples.
	var cores, memory, read, written, network []float64
	for i, sample := range samples[1:] {
		r := ratesOf(samples[i], sample)
		cores = append(cores, r.cores)
		memory = append(memory, float64(sample.GetMemoryBytes()))
		read = append(read, r.read)
		written = append(written, r.written)
		network = append(network, r.received+r.sent)
	}

	last := samples[len(samples)-1]
	life := last.GetTime().AsTime().Sub(samples[0].GetTime().AsTime())
	rows := [][]string{{"", "LATEST", "MOST", "OVER " + formatDuration(life)}}
	add := func(name string, series []float64, limit float64, format func(float64) string) {
		latest := withLimit(series[len(series)-1], limit, format)
		most := slices.Max(series)
		rows = append(rows, []string{name, latest, format(most), spark(samples, series, max(most, limit))})
	}
	add("CPU", cores, limits.GetCpus(), formatPercent)
	add("Memory", memory, float64(limits.GetMemoryBytes()), formatAmount)
	add("Read/s", read, float64(limits.GetIoBytesPerSecond()), formatAmount)
	add("Write/s", written, float64(limits.GetIoBytesPerSecond()), formatAmount)
	if last.GetNetwork() != nil {
		add("Net/s", network, 0, formatAmount)
	}
	return columns(rows...)
}

// spark draws a sparkline. Each value holds from one sample to the next, and top is the full height.
func spark(samples []*jobv1.UsageSample, values []float64, top float64) string {
	start := samples[0].GetTime().AsTime()
	life := max(1, float64(samples[len(samples)-1].GetTime().AsTime().Sub(start)))
	column := func(s *jobv1.UsageSample) float64 {
		return min(max(0, sparkWidth*float64(s.GetTime().AsTime().Sub(start))/life), sparkWidth)
	}
	bars := []rune("▁▂▃▄▅▆▇█")
	line := slices.Repeat([]rune{' '}, sparkWidth)
	for i, value := range values {
		if value <= 0 {
			continue
		}
		bar := bars[int(math.Round(value/top*float64(len(bars)-1)))]
		from := int(column(samples[i]))
		to := int(math.Ceil(column(samples[i+1])))
		for x := from; x < to; x++ {
			line[x] = max(line[x], bar) // where intervals share a column, the highest shows
		}
	}
	return string(line)
}
