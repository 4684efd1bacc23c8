package queue

import (
	"cmp"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/placeholder"
	"github.com/jobd/jobd/server/internal/store"
)

// This file writes and reads the rows of requests.

// brief returns what of a request says when and how often its job runs, and what that can be asked for.
func brief(r *jobv1.RunJobRequest) *jobv1.RunJobRequest {
	return &jobv1.RunJobRequest{
		Pool: r.GetPool(), Retries: r.GetRetries(), RetryDelay: r.GetRetryDelay(), OnLost: r.GetOnLost(), HoldOutput: r.GetHoldOutput(),
		Stdin: r.GetStdin(), Upload: r.GetUpload(), Runtime: r.GetRuntime(), Image: r.GetImage(), Gpus: r.GetGpus(),
		Array: &jobv1.Array{Parallel: r.GetArray().GetParallel()},
	}
}

func (t *txn) insertRequest(seq int64, order Order) {
	request := proto.CloneOf(order.Request)
	var template, sources, padding, env any // NULL unless they are set
	if len(order.Template) > 0 {
		template = t.Encode(&jobv1.RunJobRequest{Args: order.Template})
	}
	if len(order.InputSources) > 0 {
		sources = t.Encode(&jobv1.Job{InputSources: order.InputSources})
	}
	if len(request.GetEnv()) > 0 {
		padding, env = store.Padding, t.Encode(&jobv1.RunJobRequest{Env: request.GetEnv()})
		request.Env = nil
	}
	t.Exec(`INSERT INTO requests VALUES ($1, $2, NULLIF($3, ''), $4, NULLIF($5, ''), NULLIF($6, ''), $7, $8, $9, $10, $11, $12, $13, $14)`,
		seq, order.Owner, request.GetKey(), order.Fingerprint, order.RetryOf, order.RestoredFrom, t.Encode(brief(request)), searchText(request), t.Encode(request),
		template, sources, order.Partial, padding, env)
}

var selectWholeJobs = strings.NewReplacer("q.brief", "q.request", "FROM jobs j", ", q.template, q.sources, q.env FROM jobs j").Replace(selectJobs)

// scanWholeJob is scanJob for a row of selectWholeJobs. A member gets its own arguments.
func scanWholeJob(row store.Row) (Job, bool) {
	var template, sources, env []byte
	j, ok := scanJob(row, &template, &sources, &env)
	if !ok || j.Damage != nil {
		return j, ok
	}
	merge, compiled := proto.UnmarshalOptions{Merge: true}, &jobv1.RunJobRequest{}
	j.Damage = errors.Join(merge.Unmarshal(env, j.Request), merge.Unmarshal(sources, j.Job), merge.Unmarshal(template, compiled))
	switch {
	case j.Damage != nil:
		j.blankDamaged()
	case j.IsMember() && template == nil:
		j.Request.Args = placeholder.Verbatim(j.GetRequest().GetArgs()).Fill(j.GetIndex(), j.GetItem())
	case j.IsMember():
		j.Request.Args = placeholder.Template(compiled.GetArgs()).Fill(j.GetIndex(), j.GetItem())
	}
	return j, true
}

// Detail gives a job its whole request, and the sources of its inputs.
func (q *Queue) Detail(j *Job) error {
	read := q.Store.Read()
	whole, ok := scanWholeJob(read.Get(selectWholeJobs+`WHERE j.seq = $1`, j.seq))
	if !ok {
		return cmp.Or(read.Err(), ErrNotFound)
	}
	if whole.Damage != nil {
		j.Damage, j.Status.Message = whole.Damage, whole.GetStatus().GetMessage()
	}
	j.Request, j.InputSources = whole.GetRequest(), whole.GetInputSources()
	return nil
}
