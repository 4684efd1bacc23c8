package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// ErrNoUser is the error for a user who is not in the store.
var ErrNoUser = errors.New("no such user")

const selectUser = `SELECT entry FROM users WHERE name = $1`

// decodeEntry gives a damaged entry no role, and so no permissions.
func decodeEntry(data []byte) *jobv1.Policy {
	if entry := new(jobv1.Policy); proto.Unmarshal(data, entry) == nil {
		return entry
	}
	return &jobv1.Policy{}
}

// User returns a user's entry.
func (s *Store) User(ctx context.Context, name string) (*jobv1.Policy, error) {
	var data []byte
	err := s.reader.QueryRowContext(ctx, selectUser, name).Scan(&data)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, ErrNoUser
	}
	return decodeEntry(data), err
}

// Users returns all entries, by name.
func (s *Store) Users(ctx context.Context) (map[string]*jobv1.Policy, error) {
	rows, err := s.reader.QueryContext(ctx, `SELECT name, entry FROM users`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	entries := map[string]*jobv1.Policy{}
	for rows.Next() {
		var name string
		var data []byte
		if err := rows.Scan(&name, &data); err != nil {
			return nil, err
		}
		entries[name] = decodeEntry(data)
	}
	return entries, rows.Err()
}

// UpdateUser stores what change makes of a user's entry, which is empty for a new user.
func (s *Store) UpdateUser(ctx context.Context, name string, change func(*jobv1.Policy) error) error {
	return s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var data []byte
		if err := tx.QueryRowContext(ctx, selectUser, name).Scan(&data); err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		entry := decodeEntry(data)
		if err := change(entry); err != nil {
			return err
		}
		data, err := proto.Marshal(entry)
		if err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO users (name, entry) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET entry = $2`, name, data)
		}
		return err
	})
}

// DeleteUser removes a user's entry.
func (s *Store) DeleteUser(ctx context.Context, name string) error {
	return s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, `DELETE FROM users WHERE name = $1 RETURNING name`, name).Scan(&name)
		if errors.Is(err, sql.ErrNoRows) {
			return fmt.Errorf("%w: %q", ErrNoUser, name)
		}
		return err
	})
}
