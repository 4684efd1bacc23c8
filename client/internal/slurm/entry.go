package slurm

import (
	"cmp"
	"fmt"
	"math"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/notation"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// These labels hold what a job's request has no field for.
const (
	accountLabel = "account"
	commentLabel = "comment"
)

// entry is what Slurm shows as one job: a plain job, a member of an array, or the members of an array that are queued.
type entry struct {
	job *jobv1.Job
	// status is the job's own, or else that of the queued members or of an earlier attempt.
	status *jobv1.JobStatus
	// queued has the indexes of those members. job is then the array.
	queued []int64
	// node is empty for a job that has not run.
	node   string
	reason string
	// dependency is filled in by [finder.describeDependencies].
	dependency string
}

func (e entry) request() *jobv1.RunJobRequest { return e.job.GetRequest() }

func (e entry) state() state { return stateOf(e.status) }

func (e entry) isOfArray() bool { return e.job.Index != nil || e.queued != nil }

// firstIndex orders the entries of one array.
func (e entry) firstIndex() int64 {
	if e.queued != nil {
		return e.queued[0]
	}
	return e.job.GetIndex()
}

func compareIDs(a, b entry) int {
	return cmp.Or(cmp.Compare(a.job.GetNumber(), b.job.GetNumber()), cmp.Compare(a.firstIndex(), b.firstIndex()))
}

// indexes returns such as 4 or 5-10%2, or "" for a plain job.
func (e entry) indexes() string {
	switch {
	case !e.isOfArray():
		return ""
	case len(e.queued) < 2:
		return strconv.FormatInt(e.firstIndex(), 10)
	case e.throttle() > 0:
		return fmt.Sprint(notation.Indexes(e.queued), "%", e.throttle())
	}
	return notation.Indexes(e.queued)
}

// throttle returns how many of the queued members' array may run at once, or 0 if all may.
func (e entry) throttle() int32 {
	parallel := e.request().GetArray().GetParallel()
	if parallel >= e.job.GetStatus().GetArray().GetSize() {
		return 0
	}
	return parallel
}

// id returns such as 123, 123_4 or 123_[5-10%2].
func (e entry) id() string {
	switch {
	case !e.isOfArray():
		return e.arrayID()
	case len(e.queued) < 2:
		return e.arrayID() + "_" + e.indexes()
	}
	return e.arrayID() + "_[" + e.indexes() + "]"
}

// rawID returns the digits that are the job's SLURM_JOB_ID.
func (e entry) rawID() string {
	return strconv.FormatInt(cmp.Or(e.job.GetMemberNumber(), e.job.GetNumber()), 10)
}

func (e entry) arrayID() string { return strconv.FormatInt(e.job.GetNumber(), 10) }

func (e entry) name() string {
	return cmp.Or(e.request().GetName(), filepath.Base(cmp.Or(e.request().GetProgram(), "job")))
}

func (e entry) partition() string { return e.request().GetPool() }

func (e entry) account() string { return e.request().GetLabels()[accountLabel] }

func (e entry) comment() string { return e.request().GetLabels()[commentLabel] }

// user returns the account of a job with here, and otherwise the job's owner.
func (e entry) user() string {
	if e.request().GetHere() != nil {
		return e.request().GetRunAs()
	}
	return strings.TrimPrefix(e.job.GetOwner(), localPrefix)
}

// unixAccount is a user's ids on this machine. Its fields are empty if they have none here.
type unixAccount struct{ uid, gid, group string }

var unixAccounts = map[string]unixAccount{}

func (e entry) unixAccount() unixAccount {
	found, known := unixAccounts[e.user()]
	if known {
		return found
	}
	if account, err := user.Lookup(e.user()); err == nil {
		found = unixAccount{uid: account.Uid, gid: account.Gid}
	}
	if group, err := user.LookupGroupId(found.gid); err == nil {
		found.group = group.Name
	}
	unixAccounts[e.user()] = found
	return found
}

func (e entry) cpus() int { return int(math.Ceil(e.job.GetReservedCpus())) }

// variable returns one of those that sbatch has given the job, or 1. Only its owner and admins are shown them.
func (e entry) variable(name string) string { return cmp.Or(e.request().GetEnv()[name], "1") }

// priority is higher for a job that goes sooner. Only that of a held job is 0.
func (e entry) priority() int {
	const standard = 10_000
	if e.status.GetWaitReason() == jobv1.WaitReason_WAIT_REASON_HELD {
		return 0
	}
	return standard + int(e.request().GetPriority())
}

// resources returns what the job reserves, such as cpu=2,gres/gpu=1,mem=4G,node=1.
func (e entry) resources(unit string) string {
	text := fmt.Sprint("cpu=", e.cpus())
	if gpus := e.request().GetGpus(); gpus > 0 {
		text += fmt.Sprint(",gres/gpu=", gpus)
	}
	if memory := e.job.GetReservedMemoryBytes(); memory > 0 {
		text += ",mem=" + notation.Size(memory, unit)
	}
	return text + ",node=1"
}

// isLaunched reports whether sbatch or srun has made the job.
func (e entry) isLaunched() bool {
	args := e.request().GetArgs()
	return len(args) > len(launchArgs) && slices.Equal(args[:len(launchArgs)], launchArgs)
}

func (e entry) command() string {
	if e.isLaunched() {
		return strings.Join(e.request().GetArgs()[len(launchArgs):], " ")
	}
	return strings.TrimSpace(e.request().GetProgram() + " " + strings.Join(e.request().GetArgs(), " "))
}

// stderrFile returns the path of the file that gets the job's stderr.
func (e entry) stderrFile() string {
	if e.request().GetMergeStderr() {
		return e.job.GetStdoutFile()
	}
	return e.job.GetStderrFile()
}

func (e entry) limit() time.Duration { return e.request().GetTimeout().AsDuration() }

// elapsed returns how long the job has run, in whole seconds and without its pauses.
func (e entry) elapsed() time.Duration {
	start := asTime(e.status.GetStartedAt())
	if start.IsZero() {
		return 0
	}
	end := cmp.Or(asTime(e.status.GetEndedAt()), time.Now())
	return max(0, end.Sub(start)-e.status.GetPausedTime().AsDuration()).Truncate(time.Second)
}

// start returns when the job has started or, as far as is known, will.
func (e entry) start() time.Time {
	if e.reason == waitReasons[jobv1.WaitReason_WAIT_REASON_TIME] && e.status.GetAttempt() <= 1 {
		return asTime(e.request().GetStartAt())
	}
	return cmp.Or(asTime(e.status.GetStartedAt()), asTime(e.status.GetEstimatedStartAt()))
}

// end returns when the job has ended or, at the latest, will.
func (e entry) end() time.Time {
	if jobstate.HasEnded(e.status) || e.limit() == 0 || e.start().IsZero() {
		return asTime(e.status.GetEndedAt())
	}
	return e.start().Add(e.limit())
}

// asTime returns the zero time for nil.
func asTime(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// formatTime returns unknown for the zero time.
func formatTime(t time.Time, unknown string) string {
	if t.IsZero() {
		return unknown
	}
	return t.Local().Format(notation.TimeLayout)
}

// formatLimit writes a time limit, or what is left of one, in a format.
func (e entry) formatLimit(length time.Duration, format func(time.Duration) string) string {
	if e.limit() == 0 {
		return "UNLIMITED"
	}
	return format(max(0, length))
}

func (e entry) submitted() string { return formatTime(asTime(e.job.GetCreatedAt()), "") }

// explanation returns jobd's own words for why the job waits, or has not succeeded.
func (e entry) explanation() string {
	if e.status.GetSucceeded() {
		return ""
	}
	return cmp.Or(e.status.GetWaiting(), e.status.GetMessage())
}
