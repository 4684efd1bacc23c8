package queue

import (
	"cmp"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/worker"
)

// Job is a plain job, an array or a member, as it was when it was read.
// It leaves out the job's spec, which may be a megabyte: [Jobs.Details] reads that.
type Job struct {
	ID string
	// Root is the id of a member's array, and otherwise the job's own.
	Root string
	// Number is that of the job, or of a member's array.
	Number int64
	// Lift is above 0 once the job has been moved to the front of its owner's.
	Lift int64
	// Group is empty for a job that is in none.
	Group     string
	Owner     string
	Pool      string
	CreatedAt time.Time
	// Member is nil unless the job belongs to an array.
	Member *job.Member
	Size   job.Size
	// UnreservedMemory and InputBytes are as in [job.Spec]. A member has no InputBytes of its own.
	UnreservedMemory int64
	InputBytes       int64
	Options          Options

	// FlowRun is the number of the flow's run that made the job, if one did. A member has none.
	FlowRun      int64
	RetryOf      string
	RestoredFrom string
	// Partial is set for a retry that has only some of the members of the original array, and for its members.
	Partial bool

	// Status is that of the latest attempt, which may still be queued.
	Status *job.Status
	// BootID is that of the machine when the job was last claimed.
	BootID string
	// InBackup is set if the job was running on another server, when the backup was made that this one was restored from.
	InBackup bool
	// StopGrace is set once the job has been asked to stop.
	StopGrace *time.Duration
	// Damage is why the job's stored messages could not be decoded, if so. They then read as nearly empty.
	Damage error

	// These are columns of the table jobs. Times are in Unix nanoseconds.
	seq      int64
	rootSeq  int64
	needs    job.Needs
	claims   int64
	waits    int
	due      int64
	leaseEnd int64
	failures int32
	timeout  time.Duration
	files    int64
	held     bool
	paused   bool
	gated    bool
	requeue  requeueWish

	// onNode is whether the job counts toward its node's load.
	onNode bool
	// released is whether the job is a member that counted toward its array's parallel when it was read.
	released bool
	// independent is set if the job is known to wait for no job, and no job for it.
	independent bool
	// unlabelled is set if the job is known to have no labels.
	unlabelled bool
}

// Options are the few of a job's options that say how often it runs, and what can be asked of it.
type Options struct {
	Retries int32
	// RetryDelay is the pause before the first retry.
	RetryDelay time.Duration
	// Rerun is whether the job is repeated when an attempt is lost. Such a job must be dead by the time that its
	// node's lease expires.
	Rerun      bool
	HoldOutput bool
	Stdin      bool
	HasInputs  bool
	Runtime    string
	Image      string
	// Private is whether only the job's owner and admins may read its output and files.
	Private bool
	// Notifies is whether its end may send a message.
	Notifies bool
	// HereAs is the account of a job that runs outside any sandbox, and is empty for any other job.
	HereAs string
	// Parallel is how many of an array's members may be under way at once.
	Parallel int32
	// Numbered is whether an array's members have numbers of their own.
	Numbered bool
}

// State returns where the job stands.
func (j Job) State() job.State { return j.Status.GetState() }

// Running reports whether the job has left the queue and has not ended.
func (j Job) Running() bool { return job.IsRunning(j.State()) }

// Ended reports whether the job's state is final.
func (j Job) Ended() bool { return job.IsFinal(j.State()) }

// Attempt returns the number of the job's latest attempt.
func (j Job) Attempt() int32 { return j.Status.GetAttempt() }

// AttemptID returns the worker's name for one of the job's attempts.
func (j Job) AttemptID(number int32) worker.ID { return worker.ID{Job: j.ID, Attempt: int(number)} }

// Launched reports whether one of the job's attempts has begun to run, or never will.
func (j Job) Launched(number int32) bool {
	return j.Attempt() > number || (j.State() != job.Queued && j.State() != job.Created)
}

// PauseAsked reports whether the job's user wants it held or paused.
func (j Job) PauseAsked() bool { return j.held }

// EverClaimed reports whether any node has claimed the job.
func (j Job) EverClaimed() bool { return j.claims > 0 }

// SameClaim reports whether both were read during one claim on one job.
func (j Job) SameClaim(other Job) bool { return j.seq == other.seq && j.claims == other.claims }

// Node returns the node that claimed the latest attempt. It is empty on a standalone server.
func (j Job) Node() string { return j.Status.GetNode() }

// IsArray reports whether the job has members.
func (j Job) IsArray() bool { return j.Status.GetArray() != nil }

// IsMember reports whether the job belongs to an array.
func (j Job) IsMember() bool { return j.Member != nil }

// Index returns a member's index, or nil for any other job.
func (j Job) Index() *int64 {
	if j.Member == nil {
		return nil
	}
	return &j.Member.Index
}

// MemberNumber returns a member's own number, or 0 if the job has none.
func (j Job) MemberNumber() int64 {
	if !j.IsMember() || !j.Options.Numbered {
		return 0
	}
	return j.Number + j.seq - j.rootSeq
}

// Identity returns that of the job's latest attempt. Of an array it has only what all the members have in common.
func (j Job) Identity() job.Identity {
	id := job.Identity{Array: j.Number, Index: j.Index()}
	if j.IsArray() {
		return id
	}
	id.Number = cmp.Or(j.MemberNumber(), j.Number)
	id.Attempt = j.Attempt()
	if j.EverClaimed() && j.State() != job.Queued {
		id.Node = cmp.Or(j.Node(), shortHostname())
	}
	return id
}

var shortHostname = sync.OnceValue(func() string {
	name, _ := os.Hostname() // which cannot fail on Linux
	short, _, _ := strings.Cut(name, ".")
	return short
})

// hasBegun reports whether a job has ever started or has ended. For an array, that must hold for each member.
func (j Job) hasBegun() bool {
	if j.IsArray() {
		return j.Status.GetArray().GetQueued() == 0
	}
	return j.Attempt() > 1 || j.Launched(1)
}

// ConsumerLease returns when a consumer's lease on the job expires, and whether there is one.
// The lease's number is that of the attempt.
func (j Job) ConsumerLease() (end time.Time, held bool) {
	return time.Unix(0, j.leaseEnd), j.leaseEnd != 0
}

// Position returns where a list goes on after this job.
func (j Job) Position() int64 { return j.seq }

// lastSeq returns the seq of an array's last member, and otherwise the job's own.
func (j Job) lastSeq() int64 { return j.seq + int64(j.Status.GetArray().GetSize()) }

// forPlacement describes a queued job.
func (j Job) forPlacement() placement.Job {
	return placement.Job{Seq: j.seq, Size: j.Size, UnreservedMemory: j.UnreservedMemory, Timeout: j.timeout}
}

func (j Job) lane() placement.LaneKey {
	return placement.LaneKey{Owner: j.Owner, Pool: j.Pool, Needs: j.needs, Class: placement.ClassOf(j.Size)}
}

func (j Job) groupKey() groupKey { return groupKey{owner: j.Owner, name: j.Group} }
