package queue

import "github.com/jobd/jobd/server/internal/store"

// Output is what an attempt that has ended has on disk.
type Output struct {
	Job     Job
	Attempt int32
	Bytes   int64
	// Position tells which ended first.
	Position int64
}

func (t *txn) noteOutput(j Job, bytes int64) {
	if bytes > 0 {
		t.Exec(`INSERT INTO outputs (job, attempt, bytes) VALUES ($1, $2, $3)`, j.seq, j.Attempt(), bytes)
		t.Exec(`UPDATE totals SET output = output + $1`, bytes)
	}
}

// StoredOutput returns the sum of all such output.
func (q *Queue) StoredOutput() (bytes int64, _ error) {
	read := q.Store.Read()
	read.Get(`SELECT output FROM totals`).Scan(&bytes)
	return bytes, read.Err()
}

// OldestOutputs returns some that come after a position. One whose job is being removed has no Job.
func (q *Queue) OldestOutputs(after int64) (outputs []Output, _ error) {
	read := q.Store.Read()
	for row := range read.Rows(`SELECT seq, job, attempt, bytes FROM outputs WHERE seq > $1 ORDER BY seq LIMIT 64`, after) {
		var o Output
		row.Scan(&o.Position, &o.Job.seq, &o.Attempt, &o.Bytes)
		outputs = append(outputs, o)
	}
	for i, o := range outputs {
		outputs[i].Job, _ = scanJob(read.Get(selectJobs+`WHERE j.seq = $1`, o.Job.seq))
	}
	return outputs, read.Err()
}

// ForgetOutputs notes that these are no longer on disk.
func (q *Queue) ForgetOutputs(outputs []Output) error {
	return q.Store.Write(func(tx *store.Tx) error {
		for _, o := range outputs {
			if tx.Exec(`DELETE FROM outputs WHERE seq = $1 AND job = $2`, o.Position, o.Job.seq) > 0 {
				tx.Exec(`UPDATE totals SET output = output - $1`, o.Bytes)
			}
		}
		return nil
	})
}
