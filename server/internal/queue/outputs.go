package queue

import (
	"github.com/jobd/jobd/server/internal/store"
)

// outputsPerRead is the size of a page of [Outputs.Oldest] and [Outputs.Unsettled].
const outputsPerRead = 64

// OutputTail is how much of each log outlasts the rest at the cap on output. The index outputs_long repeats it.
const OutputTail = 16384

const lastOutput = `(SELECT COALESCE(MAX(seq), 0) FROM outputs)`

var insertOutput = &store.Bulk{
	One: `INSERT INTO outputs (seq, job, attempt, bytes, node, owner)
		VALUES (` + lastOutput + ` + 1, $1, $2, $3, $4, $5)`,
	Many: `INSERT INTO outputs (seq, job, attempt, bytes, node, owner)
		SELECT ` + lastOutput + ` + n, a, b, c, d, e
		FROM unnest($1::int8[], $2::int8[], $3::int8[], $4::text[], $5::text[]) WITH ORDINALITY new(a, b, c, d, e, n)`,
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

func addOutput(t *txn, j Job, attempt int32, bytes int64) {
	if bytes > 0 {
		t.Each(insertOutput, j.seq, attempt, bytes, t.core.node, j.Owner)
		t.counters.kept.output[outputHolder{owner: j.Owner, node: t.core.node}] += bytes
	}
}

// ByOwner returns the size of each user's logs.
func (o *Outputs) ByOwner() (map[string]int64, error) {
	s := o.core.Store.Read()
	sizes := map[string]int64{}
	for row := range s.Rows(`SELECT owner, bytes FROM kept_output WHERE node = $1 AND bytes > 0`, o.core.node) {
		var owner string
		var bytes int64
		row.Scan(&owner, &bytes)
		sizes[owner] = bytes
	}
	return sizes, s.Err()
}

// Oldest returns a page of an owner's logs, in the order of their ending. It starts after an earlier page's last, or
// the zero value.
func (o *Outputs) Oldest(owner string, after Output) ([]Output, error) {
	return o.page(`SELECT seq, job, attempt, bytes FROM outputs {{indexedBy "outputs_by_owner"}}
		WHERE node = $1 AND owner = $2 AND seq > $3 ORDER BY seq LIMIT $4`, o.core.node, owner, after.position, outputsPerRead)
}

// OldestLong is [Outputs.Oldest] for the logs that are longer than [OutputTail].
func (o *Outputs) OldestLong(owner string, after Output) ([]Output, error) {
	return o.page(`SELECT seq, job, attempt, bytes FROM outputs {{indexedBy "outputs_long"}}
		WHERE node = $1 AND owner = $2 AND seq > $3 AND bytes > 16384 ORDER BY seq LIMIT $4`, o.core.node, owner, after.position, outputsPerRead)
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

// Shrink records that some logs now have only their Bytes on disk. It forgets those that have none.
func (o *Outputs) Shrink(outputs []Output) error {
	return o.core.Store.Write(func(tx *store.Tx) error {
		for _, output := range outputs {
			tx.Exec(`UPDATE kept_output SET bytes = kept_output.bytes - log.bytes + $3
				FROM (SELECT owner, node, bytes FROM outputs WHERE seq = $1 AND job = $2) log
				WHERE kept_output.owner = log.owner AND kept_output.node = log.node`, output.position, output.jobSeq, output.Bytes)
			if output.Bytes == 0 {
				tx.Exec(`DELETE FROM outputs WHERE seq = $1 AND job = $2`, output.position, output.jobSeq)
			} else {
				tx.Exec(`UPDATE outputs SET bytes = $3 WHERE seq = $1 AND job = $2`, output.position, output.jobSeq, output.Bytes)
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
			if deleted > 0 && a.Job != nil && !t.Exists(`SELECT 1 FROM outputs WHERE job = $1 AND attempt = $2`, a.jobSeq, a.Attempt) {
				addOutput(t, *a.Job, a.Attempt, a.Bytes)
			}
		}
		return nil
	})
}
