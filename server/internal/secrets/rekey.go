package secrets

import (
	"errors"
	"fmt"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// errNoNewKey is the error for a rekey in a cluster whose admin has yet to make the key.
var errNoNewKey = errors.New("the file has only the key that is in use; run jobd secrets new-key, and copy the file to every node first")

// AddKey puts a new key in the file, which it makes if need be. db is nil for a server that has no database yet.
//
// It refuses a file that lacks the stored secrets' key, since copies of that file would replace those that have it.
func (f KeyFile) AddKey(db *store.Store) error {
	return f.whileLocked(func(known keys) error {
		if db != nil {
			if err := known.checkOpens(db.Read()); err != nil {
				return err
			}
		}
		_, err := f.add(known)
		return err
	})
}

// checkOpens returns an [ErrNoKey] if there are rows, and none of the keys is theirs.
func (k keys) checkOpens(s *store.Session) error {
	recipient := storedRecipient(s)
	if recipient == "" {
		return s.Err()
	}
	_, err := k.inUse(recipient)
	return err
}

// Rekey encrypts all secrets to the file's newest key, and then drops the older keys from the file. On a standalone
// server it first makes that key. It returns how many secrets there are. After a crash it can be run again.
func (v *Vault) Rekey() (count int, _ error) {
	err := v.file.whileLocked(func(known keys) (err error) {
		known, err = v.withNewKey(known)
		if err != nil {
			return err
		}
		err = v.db.Write(func(tx *store.Tx) (err error) {
			count, err = resealAll(tx, known)
			return err
		})
		if err != nil {
			return err
		}
		return v.file.write(known[:1])
	})
	return count, err
}

// withNewKey returns the keys for a rekey, of which the first is the one to change to. It needs the file's lock.
func (v *Vault) withNewKey(known keys) (keys, error) {
	if err := known.checkOpens(v.db.Read()); err != nil {
		return nil, err
	}
	switch {
	case v.standalone:
		return v.file.add(known)
	case len(known) == 0:
		return nil, errNoKeyYet
	case len(known) == 1:
		return nil, errNoNewKey
	}
	return known, nil
}

// resealAll encrypts each row to the newest key, and returns how many rows there are.
func resealAll(tx *store.Tx, known keys) (int, error) {
	old, err := known.inUse(storedRecipient(&tx.Session))
	if err != nil {
		return 0, err
	}
	newest := known[0]
	all := listWhere(&tx.Session, `TRUE`)
	for _, secret := range all {
		id := secretID{owner: secret.GetOwner(), name: secret.GetName()}
		var sealed []byte
		tx.Get(`SELECT sealed FROM secrets WHERE owner = $1 AND name = $2`, id.owner, id.name).Scan(&sealed)
		value, err := unseal(old, id, sealed)
		if err != nil {
			return 0, fmt.Errorf("among the secrets of %q: %w", id.owner, err)
		}
		sealed, err = seal(newest, id, value)
		if err != nil {
			return 0, err
		}
		tx.Exec(`UPDATE secrets SET recipient = $3, sealed = $4 WHERE owner = $1 AND name = $2`, id.owner, id.name, recipientOf(newest), sealed)
	}
	tx.Wipe()
	return len(all), nil
}

// Lost returns the secrets whose key the file lacks, which is all of them or none.
func (v *Vault) Lost() (lost []*jobv1.Secret, _ error) {
	err := v.file.whileLocked(func(known keys) error {
		read := v.db.Read()
		lost = known.lost(read)
		return read.Err()
	})
	return lost, err
}

// DiscardLost deletes the secrets whose key the file lacks, and returns them. New ones can then be set.
func (v *Vault) DiscardLost() (lost []*jobv1.Secret, _ error) {
	err := v.file.whileLocked(func(known keys) error {
		return v.db.Write(func(tx *store.Tx) error {
			lost = known.lost(&tx.Session)
			if len(lost) > 0 {
				tx.Exec(`DELETE FROM secrets`)
				tx.Wipe()
			}
			return nil
		})
	})
	return lost, err
}

func (k keys) lost(s *store.Session) []*jobv1.Secret {
	if k.checkOpens(s) == nil {
		return nil
	}
	return listWhere(s, `TRUE`)
}
