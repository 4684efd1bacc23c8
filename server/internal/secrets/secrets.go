// Package secrets keeps users' secrets in the store, encrypted with a key that is not in it.
//
// The API sets, lists and removes them, admission checks the names in a request, and only the runner gets values.
// No error repeats a value. These hold:
//
//   - All rows are encrypted to one key. A write finds out which within its transaction, so a rekey misses no row.
//   - A key is synced to its file before any row needs it, and leaves the file only once no row does.
//   - The file is read at each use, so another process may change the key while a server runs.
package secrets

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
)

// The text of these errors is fit for a user.
var (
	// ErrNotFound is the error for a secret that its owner does not have.
	ErrNotFound = errors.New("no such secret")
	// ErrTooMany is the error for one more secret than a user may have.
	ErrTooMany = errors.New("too many secrets")
	// ErrNoKey is the error for a key file that lacks the key which is needed.
	ErrNoKey = errors.New("the key to the secrets is missing")
	// ErrUnusable is the error for a stored secret that cannot be given to a job as it asks.
	ErrUnusable = errors.New("cannot use the secret")
)

const (
	maxValueBytes = 64 << 10
	maxPerUser    = 256
)

var validName = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,63}$`)

// errBadName does not repeat the name, which may be a value in the wrong place.
var errBadName = policy.Invalid("a secret's name is up to 64 letters, digits and _.-, of which the first is a letter or _")

// Vault stores secrets and opens them. It is safe for concurrent use.
type Vault struct {
	db   *store.Store
	file KeyFile
	// standalone is whether no other node needs the key, which the first secret may then make.
	standalone bool
}

// New returns the vault of a store.
func New(db *store.Store, c *config.Config) *Vault {
	return &Vault{db: db, file: KeyFile(c.SecretKey), standalone: c.Database == ""}
}

// Set stores one of an owner's secrets, or replaces its value.
func (v *Vault) Set(owner, name string, value []byte) (*jobv1.Secret, error) {
	switch {
	case !validName.MatchString(name):
		return nil, errBadName
	case len(value) > maxValueBytes:
		return nil, policy.Invalid("the value is larger than the limit of %d KiB", maxValueBytes>>10)
	case len(withoutLineEnd(value)) == 0:
		return nil, policy.Invalid("the value is empty")
	}
	if err := v.ensureFirstKey(); err != nil {
		return nil, err
	}
	id := secretID{owner: owner, name: name}
	var updated time.Time
	err := v.db.WriteNewWork(func(tx *store.Tx) error {
		updated = tx.Now
		return v.put(tx, id, value)
	})
	if err != nil {
		return nil, err
	}
	return id.describe(updated), nil
}

// ensureFirstKey makes the key of a standalone server that has neither a key nor any secret.
func (v *Vault) ensureFirstKey() error {
	known, err := v.file.read()
	if err != nil || len(known) > 0 || !v.standalone {
		return err
	}
	return v.file.whileLocked(func(known keys) error {
		read := v.db.Read()
		if len(known) > 0 || storedRecipient(read) != "" || read.Err() != nil {
			return read.Err()
		}
		_, err := v.file.add(known)
		return err
	})
}

// put encrypts a value to the key that the other rows have, and stores it.
func (v *Vault) put(tx *store.Tx, id secretID, value []byte) error {
	var others int
	tx.Get(`SELECT COUNT(*) FROM secrets WHERE owner = $1 AND name != $2`, id.owner, id.name).Scan(&others)
	if others >= maxPerUser {
		return fmt.Errorf("%w: the limit is %d for each user; jobc secret rm makes room", ErrTooMany, maxPerUser)
	}
	known, err := v.file.read()
	if err != nil {
		return err
	}
	key, err := known.inUse(storedRecipient(&tx.Session))
	if err != nil {
		return err
	}
	sealed, err := seal(key, id, value)
	if err != nil {
		return err
	}
	tx.Exec(`INSERT INTO secrets (owner, name, updated_at, recipient, padding, sealed) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (owner, name) DO UPDATE SET updated_at = $3, recipient = $4, sealed = $6`,
		id.owner, id.name, tx.Now.UnixNano(), recipientOf(key), store.Padding, sealed)
	tx.Wipe()
	return nil
}

// storedRecipient returns the public half of the key that all rows have, or "" if there are no rows.
func storedRecipient(s *store.Session) (recipient string) {
	s.Get(`SELECT recipient FROM secrets LIMIT 1`).Scan(&recipient)
	return recipient
}

// List returns an owner's secrets, by name.
func (v *Vault) List(owner string) ([]*jobv1.Secret, error) {
	read := v.db.Read()
	all := listWhere(read, `owner = $1`, owner)
	return all, read.Err()
}

// listWhere returns the secrets that a condition selects, by owner and name.
func listWhere(s *store.Session, condition string, args ...any) (all []*jobv1.Secret) {
	for row := range s.Rows(`SELECT owner, name, updated_at FROM secrets WHERE `+condition+` ORDER BY owner, name`, args...) {
		var id secretID
		var updated int64
		row.Scan(&id.owner, &id.name, &updated)
		all = append(all, id.describe(time.Unix(0, updated)))
	}
	return all
}

// Remove deletes one of an owner's secrets. It needs no key.
func (v *Vault) Remove(owner, name string) error {
	if !validName.MatchString(name) {
		return errBadName
	}
	return v.db.Write(func(tx *store.Tx) error {
		if tx.Count(`DELETE FROM secrets WHERE owner = $1 AND name = $2`, owner, name) == 0 {
			return fmt.Errorf("%w: %s; jobc secret list shows the names", ErrNotFound, name)
		}
		tx.Wipe()
		return nil
	})
}

// secretID names a secret.
type secretID struct{ owner, name string }

func (id secretID) describe(updated time.Time) *jobv1.Secret {
	return &jobv1.Secret{Name: id.name, Owner: id.owner, UpdatedAt: timestamppb.New(updated)}
}
