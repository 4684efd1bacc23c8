package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// StoredName returns a job's name as the column requests.name has it, and as a user would type it to find the job.
func StoredName(name string) string {
	return strings.TrimSpace(strings.ReplaceAll(name, "\x00", "\uFFFD"))
}

// fillNames gives that column its values, for the jobs from before version 7.
func fillNames(ctx context.Context, tx *sql.Tx) error {
	names, err := readNames(ctx, tx)
	if err != nil {
		return err
	}
	for seq, name := range names {
		if _, err := tx.ExecContext(ctx, `UPDATE requests SET name = $2 WHERE job = $1`, seq, name); err != nil {
			return err
		}
	}
	return nil
}

// readNames returns the name of each job that has one, by the job's seq.
func readNames(ctx context.Context, tx *sql.Tx) (map[int64]string, error) {
	requests, err := tx.QueryContext(ctx, `SELECT job, request FROM requests`)
	if err != nil {
		return nil, err
	}
	defer requests.Close()
	names := map[int64]string{}
	for requests.Next() {
		var seq int64
		var data []byte
		if err := requests.Scan(&seq, &data); err != nil {
			return nil, errors.Join(err, requests.Err())
		}
		request := &jobv1.RunJobRequest{}
		if proto.Unmarshal(data, request) == nil && StoredName(request.GetName()) != "" {
			names[seq] = StoredName(request.GetName())
		}
	}
	return names, requests.Err()
}
