package queue

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// Members reads the members of arrays.
type Members struct{ core *core }

// All returns what sets each of an array's members apart. With failedOnly, it returns only those that ended without success.
func (m *Members) All(array Job, failedOnly bool) ([]job.Member, error) {
	const query = `SELECT idx, item, cells FROM jobs WHERE seq > $1 AND seq <= $2 AND (failed > 0 OR $3 = 0) ORDER BY seq`
	s := m.core.Store.Read()
	var members []job.Member
	for row := range s.Rows(query, array.seq, array.lastSeq(), failedOnly) {
		var member job.Member
		var cells string
		row.Scan(&member.Index, &member.Item, &cells)
		values, err := decodeCells(cells)
		s.Fail(err)
		member.Values = values
		members = append(members, member)
	}
	return members, s.Err()
}

// From yields an array's members in order, from the first with at least some index. It reads pageSize of them at a
// time, so each is as it was a little before it is yielded.
func (m *Members) From(array Job, index int64, pageSize int) iter.Seq2[Job, error] {
	return func(yield func(Job, error) bool) {
		for {
			s := m.core.Store.Read()
			page := loadJobs(s, `WHERE j.root = $1 AND j.idx >= $2 ORDER BY j.idx LIMIT $3`, array.seq, index, pageSize)
			if s.Err() != nil {
				yield(Job{}, s.Err())
				return
			}
			for _, member := range page {
				if !yield(member, nil) {
					return
				}
				index = member.Member.Index + 1
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// Claimed returns the first count indexes of the members that have ever been claimed.
func (m *Members) Claimed(array Job, count int) ([]int64, error) {
	s := m.core.Store.Read()
	indexes := store.Column[int64](s, `SELECT idx FROM jobs WHERE seq > $1 AND seq <= $2 AND claims > 0 ORDER BY seq LIMIT $3`,
		array.seq, array.lastSeq(), count)
	return indexes, s.Err()
}

// QueuedIndexes returns those of an array's queued members, such as "3,5-9".
func (m *Members) QueuedIndexes(array Job) (string, error) {
	s := m.core.Store.Read()
	indexes := store.Column[int64](s, `SELECT idx FROM jobs WHERE seq > $1 AND seq <= $2 AND state = 6 ORDER BY seq`, array.seq, array.lastSeq())
	var runs []string
	for len(indexes) > 0 {
		length := 1
		for length < len(indexes) && indexes[length] == indexes[0]+int64(length) {
			length++
		}
		run := strconv.FormatInt(indexes[0], 10)
		if length > 1 {
			run += "-" + strconv.FormatInt(indexes[length-1], 10)
		}
		runs = append(runs, run)
		indexes = indexes[length:]
	}
	return strings.Join(runs, ","), s.Err()
}

// Usage returns what the members that have ended have consumed, or nil if nothing is known.
func (m *Members) Usage(array Job) (*jobv1.Usage, error) {
	s := m.core.Store.Read()
	usage := store.ReadArrayUsage(s, array.seq)
	return usage, s.Err()
}

// encodeCells returns a member's values as the column cells has them.
func encodeCells(s *store.Session, values []string) string {
	if values == nil {
		return ""
	}
	return s.JSON(values)
}

func decodeCells(cells string) (values []string, _ error) {
	if cells == "" {
		return nil, nil
	}
	err := json.Unmarshal([]byte(cells), &values)
	return values, err
}
