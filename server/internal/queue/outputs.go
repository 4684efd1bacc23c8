package queue

import (
	"github.com/jobd/jobd/server/internal/store"
)

// outputsPerRead is the size of a page of [Outputs.Oldest] and [Outputs.Unsettled].
const outputsPerRead = 64

const lastOutput = `(SELECT COALESCE(MAX(seq), 0) FROM outputs)`

var insertOutput = &store.Bulk{
	One: `INSERT INTO outputs (seq, job, attempt, bytes, node)
		VALUES (` + lastOutput + ` + 1, $1, $2, $3, $4)`,
	Many: `INSERT INTO outputs (seq, job, attempt, bytes, node)
		SELECT ` + lastOutput + ` + n, a, b, c, d
		FROM unnest($1::int8[], $2::int8[], $3::int8[], $4::text[]) WITH ORDINALITY new(a, b, c, d, n)`,
}

// Outputs keeps account of the logs that ended attempts have on this node's disk.
type Outputs struct{ core *core }

// Output is the log of one attempt that has ended.
type Output struct {
	// Job is nil while the job is being removed.
	Job     *Job
	Attempt int32
	Bytes   int64

	position int64 // in the order of ending
	jobSeq   int64
}

func addOutput(t *txn, seq int64, attempt int32, bytes int64) {
	if bytes > 0 {
		t.Each(insertOutput, seq, attempt, bytes, t.core.node)
		t.counters.addOutput(t.core.node, bytes)
	}
}

// Total returns the size of all those logs.
func (o *Outputs) Total() (int64, error) {
	s := o.core.Store.Read()
	var bytes int64
	s.Get(`SELECT output FROM loads WHERE node = $1`, o.core.node).Scan(&bytes)
	return bytes, s.Err()
}

// Oldest returns a page of logs, in the order of their ending. It starts after an earlier page's last, or the zero value.
func (o *Outputs) Oldest(after Output) ([]Output, error) {
	return o.page(`SELECT seq, job, attempt, bytes FROM outputs WHERE node = $1 AND seq > $2 ORDER BY seq LIMIT $3`,
		o.core.node, after.position, outputsPerRead)
}

func (o *Outputs) page(query string, args ...any) ([]Output, error) {
	s := o.core.Store.Read()
	var outputs []Output
	for row := range s.Rows(query, args...) {
		var output Output
		row.Scan(&output.position, &output.jobSeq, &output.Attempt, &output.Bytes)
		outputs = append(outputs, output)
	}
	for i, output := range outputs {
		if j, ok := findJob(s, output.jobSeq); ok {
			outputs[i].Job = &j
		}
	}
	return outputs, s.Err()
}

// Forget records that some logs are no longer on disk.
func (o *Outputs) Forget(outputs []Output) error {
	return o.core.Store.Write(func(tx *store.Tx) error {
		for _, output := range outputs {
			if tx.Count(`DELETE FROM outputs WHERE seq = $1 AND job = $2`, output.position, output.jobSeq) > 0 {
				tx.Exec(`UPDATE loads SET output = output - $1 WHERE node = $2`, output.Bytes, o.core.node)
			}
		}
		return nil
	})
}

func addUnsettled(t *txn, j Job) {
	t.Exec(`INSERT INTO unsettled (node, job, attempt) VALUES ($1, $2, $3)`, j.Node(), j.seq, j.Attempt())
}

// Unsettled returns a page of the attempts that have ended, and that this node has yet to archive or to measure:
// those that it could not archive in time, and those that it lost. They have no Bytes.
// It starts after an earlier page's last, or the zero value.
func (o *Outputs) Unsettled(after Output) ([]Output, error) {
	return o.page(`SELECT 0, job, attempt, 0 FROM unsettled
		WHERE node = $1 AND (job, attempt) > ($2, $3) ORDER BY job, attempt LIMIT $4`,
		o.core.node, after.jobSeq, after.Attempt, outputsPerRead)
}

// Settle records that some unsettled attempts are archived, if they ever will be, and how large each one's log is.
func (o *Outputs) Settle(attempts []Output) error {
	return o.core.write(func(t *txn) error {
		for _, a := range attempts {
			deleted := t.Count(`DELETE FROM unsettled WHERE node = $1 AND job = $2 AND attempt = $3`, o.core.node, a.jobSeq, a.Attempt)
			if deleted > 0 && !t.Exists(`SELECT 1 FROM outputs WHERE job = $1 AND attempt = $2`, a.jobSeq, a.Attempt) {
				addOutput(t, a.jobSeq, a.Attempt, a.Bytes)
			}
		}
		return nil
	})
}
