package store

import "crypto/rand"

// Cluster is what all the nodes of a cluster share.
type Cluster struct {
	ID, Secret string
	// Archived is whether it has an archive.
	Archived bool
}

// Cluster returns the cluster that this database holds. The first call founds it.
func (s *Store) Cluster() (c Cluster, _ error) {
	err := s.Write(func(tx *Tx) error {
		tx.Exec(`INSERT INTO cluster (id, secret, archived) SELECT $1, $2, 0 WHERE NOT EXISTS (SELECT 1 FROM cluster)`, rand.Text(), rand.Text())
		tx.Get(`SELECT id, secret, archived FROM cluster`).Scan(&c.ID, &c.Secret, &c.Archived)
		return nil
	})
	return c, err
}

// NoticeRestoredDump marks a cluster's database as a restored backup, if it is not where the nodes last found it.
// PostgreSQL gives a database and its tables new object ids when they are copied, or made from a dump.
func (s *Store) NoticeRestoredDump() error {
	const oids = `(SELECT oid || ' ' || 'jobs'::regclass::oid FROM pg_database WHERE datname = current_database())`
	return s.Write(func(tx *Tx) error {
		tx.Exec(`UPDATE totals SET restored = 1 WHERE EXISTS (SELECT 1 FROM cluster WHERE oids NOT IN ('', ` + oids + `))`)
		tx.Exec(`UPDATE cluster SET oids = ` + oids)
		return nil
	})
}

// SetArchived notes that the cluster has an archive.
func (s *Store) SetArchived() error {
	return s.Write(func(tx *Tx) error {
		tx.Exec(`UPDATE cluster SET archived = 1`)
		return nil
	})
}

// HasNodes reports whether any node has joined.
func (s *Store) HasNodes() (bool, error) {
	read := s.Read()
	found := read.Exists(`SELECT 1 FROM nodes LIMIT 1`)
	return found, read.Err()
}

// Revocations returns the ids of the certificates that the cluster refuses.
func (s *Store) Revocations() ([]string, error) {
	read := s.Read()
	return Column[string](read, `SELECT id FROM revocations ORDER BY id`), read.Err()
}

// Revoke adds to the certificates that the cluster refuses.
func (s *Store) Revoke(ids ...string) error {
	return s.Write(func(tx *Tx) error {
		for _, id := range ids {
			tx.Exec(`INSERT INTO revocations (id) VALUES ($1) ON CONFLICT DO NOTHING`, id)
		}
		return nil
	})
}
