package store

import (
	"cmp"
	"errors"
	"slices"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// ErrClosed is the error for a write to a store that has been closed.
var ErrClosed = errors.New("the store is closed")

// maxBatch bounds how many changes share a commit, and so how long the first of them waits.
const maxBatch = 256

// Tx is a transaction, which several changes may share.
type Tx struct {
	Session
	// Roomy is false while the disk is nearly full.
	Roomy bool
	// Last, if a change sets it, runs once after all the changes.
	Last  func()
	after []func()
}

// After has f called once the transaction is on disk, and before any later one begins. It must not block.
func (tx *Tx) After(f func()) { tx.after = append(tx.after, f) }

// change is a caller's part of a transaction.
type change struct {
	apply   func(*Tx) error
	newWork bool
	err     error
	done    chan struct{}
}

// Write runs apply in a transaction. After an error nothing of it is left. It may be run more than
// once, so all that it does outside the database must go through [Tx.After].
func (s *Store) Write(apply func(*Tx) error) error { return s.submit(&change{apply: apply}) }

// Admit is Write for a change that takes on new work, which a nearly full disk refuses.
func (s *Store) Admit(apply func(*Tx) error) error {
	return s.submit(&change{apply: apply, newWork: true})
}

func (s *Store) submit(c *change) error {
	c.done = make(chan struct{})
	select {
	case s.changes <- c:
		<-c.done
		return c.err
	case <-s.closing:
		return ErrClosed
	}
}

// commitAll takes the changes that have come during one commit into the next.
func (s *Store) commitAll() {
	for {
		var batch []*change
		select {
		case first := <-s.changes:
			batch = append(batch, first)
		case <-s.closing:
			return
		}
		for more := true; more && len(batch) < maxBatch; {
			select {
			case next := <-s.changes:
				batch = append(batch, next)
			default:
				more = false
			}
		}
		s.commit(slices.Clone(batch))
		for _, c := range batch {
			close(c.done)
		}
	}
}

// commit gives each change its result. One that spoils the transaction is left out of another try,
// which spares the others a savepoint each.
func (s *Store) commit(batch []*change) {
	for roomy := s.ballast.fill(); len(batch) > 0; {
		culprit, err := s.try(batch, roomy)
		if cause, ok := errors.AsType[*sqlite.Error](err); ok && cause.Code() == sqlite3.SQLITE_FULL {
			if roomy || s.ballast.release() {
				roomy = false
				continue
			}
			err, culprit = ErrFull, -1
		}
		switch {
		case err == nil:
			return
		case culprit >= 0:
			batch[culprit].err = err
			batch = slices.Delete(batch, culprit, culprit+1)
		default:
			for _, c := range batch {
				c.err = err
			}
			return
		}
	}
}

// try runs one transaction. If that fails by one change's fault, it returns its index, and else -1.
func (s *Store) try(batch []*change, roomy bool) (culprit int, err error) {
	tx := &Tx{Session: Session{pool: s.writer}, Roomy: roomy}
	if tx.Exec(`BEGIN IMMEDIATE`); tx.err != nil {
		return -1, tx.err
	}
	defer func() {
		if err != nil {
			_, _ = s.writer.db.Exec(`ROLLBACK`) // after some errors SQLite has done so itself
		}
	}()
	for i, c := range batch {
		if tx.changed, c.err = false, ErrFull; roomy || !c.newWork {
			c.err = c.apply(tx)
		}
		if tx.err != nil || c.err != nil && tx.changed {
			return i, cmp.Or(tx.err, c.err)
		}
	}
	if tx.Last != nil {
		tx.Last()
	}
	if tx.Exec(`COMMIT`); tx.err != nil {
		return -1, tx.err
	}
	for _, f := range tx.after {
		f()
	}
	return -1, nil
}

// Roomy reports whether the disk had room for new work at the last write.
func (s *Store) Roomy() bool { return s.ballast.whole() }
