package outbox

import (
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// Outbox is one node's use of the table.
type Outbox struct {
	store  *store.Store
	holder string
}

// New takes the name under which this node holds leases. It must not be empty.
func New(db *store.Store, holder string) *Outbox { return &Outbox{store: db, holder: holder} }

// Lane is either a destination's new messages, or those of which a try has failed. The two are sent apart, so that a
// message which always fails is never in a new one's way.
type Lane struct {
	Destination string
	Retrying    bool
}

// Entry is a message that this node has leased.
type Entry struct {
	ID      string
	Address string
	// Tries counts those that have failed.
	Tries int
	// Message is nil if its record is damaged.
	Message *jobv1.Notification
}

// IsEmpty reports whether no message is pending.
func (o *Outbox) IsEmpty() (bool, error) {
	read := o.store.Read()
	found := read.Exists(`SELECT created_at FROM outbox ORDER BY created_at LIMIT 1`)
	return !found, read.Err()
}

// HasDue reports whether [Outbox.Lease] would find a message. Unlike that, it does not wait for the turn to write.
func (o *Outbox) HasDue(lane Lane) (bool, error) {
	now, err := o.store.Now()
	if err != nil {
		return false, err
	}
	read := o.store.Read()
	found := read.Exists(`SELECT 1 FROM outbox WHERE destination = $1 AND retrying = $2 AND due <= $3 LIMIT 1`,
		lane.Destination, lane.Retrying, now.UnixNano())
	return found, read.Err()
}

// Lease takes the message of a lane that has been due the longest, and keeps it from other nodes for a term.
// It returns nil if none is due.
func (o *Outbox) Lease(lane Lane, term time.Duration) (*Entry, error) {
	var entry Entry
	var stored []byte
	var found bool
	err := o.store.Write(func(tx *store.Tx) error {
		found = tx.Get(`SELECT id, address, tries, message FROM outbox
			WHERE destination = $1 AND retrying = $2 AND due <= $3 ORDER BY due LIMIT 1`,
			lane.Destination, lane.Retrying, tx.Now.UnixNano()).Scan(&entry.ID, &entry.Address, &entry.Tries, &stored)
		if found {
			tx.Exec(`UPDATE outbox SET holder = $2, due = $3 WHERE id = $1`, entry.ID, o.holder, tx.Now.Add(term).UnixNano())
		}
		return nil
	})
	if err != nil || !found {
		return nil, err
	}
	message := new(jobv1.Notification)
	if proto.Unmarshal(stored, message) == nil {
		entry.Message = message
	}
	return &entry, nil
}

// Remove deletes a message that has been delivered.
func (o *Outbox) Remove(id string) error {
	return o.store.Write(func(tx *store.Tx) error {
		tx.Exec(`DELETE FROM outbox WHERE id = $1`, id)
		return nil
	})
}

// Postpone records a failed try, and ends the lease. It does nothing if another node has taken the message over.
func (o *Outbox) Postpone(id, problem string, wait time.Duration) error {
	return o.store.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE outbox SET holder = '', retrying = 1, tries = tries + 1, tried_at = $3, due = $4, problem = $5
			WHERE id = $1 AND holder = $2`, id, o.holder, tx.Now.UnixNano(), tx.Now.Add(wait).UnixNano(), problem)
		return nil
	})
}

// Release ends all of this node's leases. It must be sending nothing.
func (o *Outbox) Release() error {
	return o.store.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE outbox SET holder = '', due = $2 WHERE holder = $1`, o.holder, tx.Now.UnixNano())
		return nil
	})
}

// RetryNow ends the wait of a destination's postponed messages.
func (o *Outbox) RetryNow(destination string) error {
	return o.store.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE outbox SET due = $2 WHERE destination = $1 AND retrying = 1 AND due > $2 AND holder = ''`,
			destination, tx.Now.UnixNano())
		return nil
	})
}
