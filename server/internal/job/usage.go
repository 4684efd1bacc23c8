package job

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// UsageOf returns the worker's counters as the API has them.
func UsageOf(u worker.Usage) *jobv1.Usage {
	usage := &jobv1.Usage{
		CpuTime:         durationpb.New(u.CPUTime),
		ThrottledTime:   durationpb.New(u.ThrottledTime),
		PeakMemoryBytes: u.PeakMemoryBytes,
		PeakCacheBytes:  u.PeakCacheBytes,
		IoReadBytes:     u.IOReadBytes,
		IoWriteBytes:    u.IOWriteBytes,
	}
	if u.Network != nil {
		usage.Network = &jobv1.NetworkUsage{ReceivedBytes: u.Network.ReceivedBytes, SentBytes: u.Network.SentBytes}
	}
	return usage
}

// SamplesOf returns the worker's usage series as the API has it.
func SamplesOf(series []worker.Sample) []*jobv1.UsageSample {
	var samples []*jobv1.UsageSample
	for _, s := range series {
		usage := UsageOf(s.Usage)
		samples = append(samples, &jobv1.UsageSample{
			Time:          Timestamp(s.Time),
			CpuTime:       usage.GetCpuTime(),
			ThrottledTime: usage.GetThrottledTime(),
			MemoryBytes:   s.MemoryBytes,
			IoReadBytes:   usage.GetIoReadBytes(),
			IoWriteBytes:  usage.GetIoWriteBytes(),
			Network:       usage.GetNetwork(),
		})
	}
	return samples
}

// Timestamp returns nil for the zero time.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
