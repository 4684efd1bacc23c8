package outbox

import (
	"math"
	"time"

	"github.com/jobd/jobd/server/internal/store"
)

// Backlog sums up some of a destination's messages.
type Backlog struct {
	Count int64
	// Oldest is when the first was written.
	Oldest time.Time
	// Problem is why the last failed try did, if there has been one.
	Problem string
}

// Backlogs returns what is pending, by destination.
func (o *Outbox) Backlogs() (map[string]Backlog, error) {
	read := o.store.Read()
	return backlogsBefore(read, math.MaxInt64), read.Err()
}

// Expire deletes the messages that are older than an age, and returns them by destination.
func (o *Outbox) Expire(age time.Duration) (expired map[string]Backlog, err error) {
	err = o.store.Write(func(tx *store.Tx) error {
		limit := tx.Now.Add(-age).UnixNano()
		expired = backlogsBefore(&tx.Session, limit)
		tx.Exec(`DELETE FROM outbox WHERE created_at < $1`, limit)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return expired, nil
}

func backlogsBefore(session *store.Session, limit int64) map[string]Backlog {
	backlogs := map[string]Backlog{}
	for row := range session.Rows(`SELECT destination, COUNT(*), MIN(created_at) FROM outbox WHERE created_at < $1 GROUP BY destination`, limit) {
		var destination string
		var count, oldest int64
		row.Scan(&destination, &count, &oldest)
		backlogs[destination] = Backlog{Count: count, Oldest: time.Unix(0, oldest)}
	}
	for destination, backlog := range backlogs {
		session.Get(`SELECT problem FROM outbox WHERE destination = $1 AND retrying = 1 AND created_at < $2 ORDER BY tried_at DESC LIMIT 1`,
			destination, limit).Scan(&backlog.Problem)
		backlogs[destination] = backlog
	}
	return backlogs
}
