package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// ArrayUsage is a row of array_usage: what some of an array's members have consumed together.
type ArrayUsage struct {
	cpuTime, throttledTime          int64
	ioRead, ioWrite, received, sent int64
	untraced                        int64
	peakMemory, peakCache           int64
}

// Add counts one more member.
func (u *ArrayUsage) Add(member *jobv1.Usage) {
	u.cpuTime += int64(member.GetCpuTime().AsDuration())
	u.throttledTime += int64(member.GetThrottledTime().AsDuration())
	u.ioRead += member.GetIoReadBytes()
	u.ioWrite += member.GetIoWriteBytes()
	u.received += member.GetNetwork().GetReceivedBytes()
	u.sent += member.GetNetwork().GetSentBytes()
	if member.GetNetwork() == nil {
		u.untraced++
	}
	u.peakMemory = max(u.peakMemory, member.GetPeakMemoryBytes())
	u.peakCache = max(u.peakCache, member.GetPeakCacheBytes())
}

const addArrayUsage = `INSERT INTO array_usage AS u
		(job, cpu_time, throttled_time, io_read, io_write, received, sent, untraced, peak_memory, peak_cache)
	VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (job) DO UPDATE
	SET cpu_time = u.cpu_time + $2, throttled_time = u.throttled_time + $3, io_read = u.io_read + $4, io_write = u.io_write + $5,
		received = u.received + $6, sent = u.sent + $7, untraced = u.untraced + $8,
		peak_memory = CASE WHEN u.peak_memory > $9 THEN u.peak_memory ELSE $9 END,
		peak_cache = CASE WHEN u.peak_cache > $10 THEN u.peak_cache ELSE $10 END`

func (u *ArrayUsage) row(array int64) []any {
	return []any{array, u.cpuTime, u.throttledTime, u.ioRead, u.ioWrite, u.received, u.sent, u.untraced, u.peakMemory, u.peakCache}
}

// AddTo adds it to what is stored for the array with a seq.
func (u *ArrayUsage) AddTo(tx *Tx, array int64) { tx.Exec(addArrayUsage, u.row(array)...) }

// ReadArrayUsage returns what is stored for the array with a seq, or nil if none of its members has a usage yet.
func ReadArrayUsage(s *Session, array int64) *jobv1.Usage {
	var u ArrayUsage
	row := s.Get(`SELECT cpu_time, throttled_time, io_read, io_write, received, sent, untraced, peak_memory, peak_cache FROM array_usage WHERE job = $1`, array)
	if !row.Scan(&u.cpuTime, &u.throttledTime, &u.ioRead, &u.ioWrite, &u.received, &u.sent, &u.untraced, &u.peakMemory, &u.peakCache) {
		return nil
	}
	usage := &jobv1.Usage{
		CpuTime:         durationpb.New(time.Duration(u.cpuTime)),
		ThrottledTime:   durationpb.New(time.Duration(u.throttledTime)),
		IoReadBytes:     u.ioRead,
		IoWriteBytes:    u.ioWrite,
		PeakMemoryBytes: u.peakMemory,
		PeakCacheBytes:  u.peakCache,
	}
	if u.untraced == 0 { // a part must not pass for the whole
		usage.Network = &jobv1.NetworkUsage{ReceivedBytes: u.received, SentBytes: u.sent}
	}
	return usage
}

// fillArrayUsage is the part of migration 4 that SQL cannot do: it sums the statuses of the members that are stored.
func fillArrayUsage(ctx context.Context, tx *sql.Tx) error {
	arrays, err := sumMembers(ctx, tx)
	if err != nil {
		return err
	}
	for array, usage := range arrays {
		if _, err := tx.ExecContext(ctx, addArrayUsage, usage.row(array)...); err != nil {
			return err
		}
	}
	return nil
}

// sumMembers adds up the usage of the members that have ended, by their array's seq.
func sumMembers(ctx context.Context, tx *sql.Tx) (map[int64]*ArrayUsage, error) {
	members, err := tx.QueryContext(ctx, `SELECT root, status FROM jobs WHERE idx IS NOT NULL AND ended_at > 0`)
	if err != nil {
		return nil, err
	}
	defer members.Close()
	arrays := map[int64]*ArrayUsage{}
	for members.Next() {
		var array int64
		var data []byte
		if err := members.Scan(&array, &data); err != nil {
			return nil, errors.Join(err, members.Err())
		}
		status := &jobv1.JobStatus{}
		if proto.Unmarshal(data, status) != nil || status.GetUsage() == nil {
			continue
		}
		if arrays[array] == nil {
			arrays[array] = &ArrayUsage{}
		}
		arrays[array].Add(status.GetUsage())
	}
	return arrays, members.Err()
}
