package queue

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/outbox"
)

// announceEnd writes the notifications of a plain job or an array that has just ended.
func announceEnd(t *txn, j Job) {
	var stored storedSpec
	t.Get(`SELECT `+specColumns+` FROM requests q WHERE job = $1`, j.seq).Scan(stored.columns()...)
	request := stored.details(j).Spec.Request
	outbox.Add(t.Tx, request, &jobv1.Notification{
		Type:      notificationType("job", j.Status.GetSucceeded()),
		Timestamp: cmp.Or(j.Status.GetEndedAt(), timestamppb.New(t.now)),
		Owner:     j.Owner,
		Name:      cmp.Or(request.GetName(), fmt.Sprintf("%.100s", job.Summarize(request)), request.GetImage()),
		Succeeded: j.Status.GetSucceeded(),
		Cause:     j.Status.GetMessage(),
		JobId:     j.ID,
		JobNumber: j.Number,
		Status:    j.Status,
		Schedule:  request.GetLabels()[job.ScheduleLabel],
	})
}

func notificationType(subject string, succeeded bool) string {
	if succeeded {
		return subject + ".succeeded"
	}
	return subject + ".failed"
}

// announceRunEnd writes the notifications of a flow's run that has just ended.
func announceRunEnd(t *txn, number int64) {
	var stored []byte
	t.Get(`SELECT notify FROM flow_runs WHERE number = $1`, number).Scan(&stored)
	wish := &jobv1.Flow{}
	if proto.Unmarshal(stored, wish) != nil || len(wish.GetNotify()) == 0 {
		return
	}
	run, _ := findRun(&t.Session, number)
	outbox.Add(t.Tx, wish, &jobv1.Notification{
		Type:      notificationType("flow", run.GetSucceeded()),
		Timestamp: run.GetEndedAt(),
		Owner:     run.GetOwner(),
		Name:      run.GetName(),
		Succeeded: run.GetSucceeded(),
		Cause:     describeRunEnd(run.FlowRun),
		JobId:     run.failedJob.GetId(),
		JobNumber: run.failedJob.GetNumber(),
		Status:    run.GetFailure(),
		FlowRun:   number,
		Step:      run.GetFailedStep(),
		Schedule:  run.GetSchedule(),
	})
}
