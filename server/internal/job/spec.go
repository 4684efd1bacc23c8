// Package job defines the values that describe a job on its way through the server.
//
// A [Spec] goes down: admission completes it, the queue stores it, and the runner gives it to the worker.
// A [Status] comes back up the same way. Nothing here does I/O.
package job

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/placeholder"
)

// ScheduleLabel is the label that names the schedule which has made a job.
const ScheduleLabel = "schedule"

// Spec is all that is settled about a job before it is stored.
type Spec struct {
	ID    string
	Owner string
	// Request holds the job's options, as the schema defines them. Admission fills in its defaults, and
	// replaces each abbreviated id with the whole one.
	Request *jobv1.RunJobRequest
	// Fingerprint tells a repeat of the request from a different request with the same key.
	Fingerprint []byte

	// Reserve is what the job keeps from others while it runs.
	Reserve Resources
	// UnreservedMemory is its memory limit on a node, unless it reserves that.
	UnreservedMemory int64
	// InputBytes is the size of its input files.
	InputBytes int64
	// Needs is what its node must have.
	Needs Needs
	// After lists the jobs that it waits for.
	After []Dependency
	// InputSources lists those of the request's input_from whose files come from retries.
	// After must keep those retries' files.
	InputSources []*jobv1.InputSource

	// Members makes the job an array. They are in the order of their indexes.
	Members []Member
	// Template gives each member its arguments.
	Template placeholder.Template
	// Member is set in the spec of one member.
	Member *Member
	// Columns names that member's values, if it belongs to a sweep.
	Columns []string

	// FlowRun is the number of the flow's run that makes the job, if one does. The queue sets it.
	FlowRun int64
	// RetryOf is the id of the job that this one repeats.
	RetryOf string
	// Partial is set for a retry that has only some of the members of the original array.
	Partial bool
	// RestoredFrom is the id of the job whose checkpoint this one continues. After must keep that job's files.
	RestoredFrom string
}

// Dependency is a job that another waits for.
type Dependency struct {
	ID string
	// With neither MustSucceed nor MustFail, it is enough that the job ends.
	MustSucceed bool
	MustFail    bool
	// OnlyStart is set if the job need not even end. It goes with none of the other fields.
	OnlyStart bool
	// ReadsFiles keeps the job from being removed until the one that waits for it has ended.
	ReadsFiles bool
}

// Accepts reports whether the job has ended as it had to.
func (d Dependency) Accepts(ended *Status) bool {
	if ended.GetSucceeded() {
		return !d.MustFail
	}
	return !d.MustSucceed
}

// AwaitedLists returns each of a request's lists of the jobs that it waits for.
func AwaitedLists(r *jobv1.RunJobRequest) [][]string {
	return [][]string{r.GetAfter(), r.GetAfterAny(), r.GetAfterFailure(), r.GetAfterStart(), r.GetInputFrom()}
}

// Member is what sets one of an array's members apart.
type Member struct {
	Index int64
	// Item is empty in an array that was given a range.
	Item string
	// Values has one for each column of a sweep. Item then sums them up.
	Values []string
}

// Filling returns what the member fills its array's templates with.
func (m Member) Filling() placeholder.Member {
	return placeholder.Member{Index: m.Index, Item: m.Value(), Values: m.Values}
}

// Value returns what {item} and $JOB_ITEM stand for: the item, or else the index.
func (m Member) Value() string { return cmp.Or(m.Item, strconv.FormatInt(m.Index, 10)) }

// MemberID returns the id of an array's member. With a nil index it returns id itself.
func MemberID(id string, index *int64) string {
	if index == nil {
		return id
	}
	return id + "." + strconv.FormatInt(*index, 10)
}

// RootID returns the id of a member's array, or else id itself.
func RootID(id string) string {
	root, _, _ := strings.Cut(id, ".")
	return root
}

// HasInputs reports whether input files were uploaded for the job.
func (s Spec) HasInputs() bool { return s.Request.GetUpload() != "" }

// InputName returns the name in $JOB_INPUTS of an id of the job's input_from.
func (s Spec) InputName(id string) string { return cmp.Or(s.Request.GetInputNames()[id], id) }

// SuppliersOf returns the jobs whose files the job finds under an id of its input_from.
func (s Spec) SuppliersOf(id string) []string {
	for _, source := range s.InputSources {
		if source.GetId() == id {
			return source.GetJobs()
		}
	}
	return []string{id}
}

// Size returns what the job takes of a host.
func (s Spec) Size() Size { return Size{Resources: s.Reserve, GPUs: int(s.Request.GetGpus())} }

// ForMember returns the spec of one of an array's members.
func (s Spec) ForMember(m Member) Spec {
	s.Request = proto.CloneOf(s.Request)
	s.Request.Args = s.Template.Fill(m.Filling())
	s.Columns = s.Request.GetArray().GetColumns()
	if len(s.Columns) > 0 {
		fillVariables(s.Request.GetEnv(), s.Columns, m)
	}
	s.Request.Array = nil
	s.ID = MemberID(s.ID, &m.Index)
	s.Member = &m
	s.Members = nil
	return s
}

// fillVariables gives a sweep's variables one member's values.
func fillVariables(env map[string]string, columns []string, m Member) {
	names := slices.Collect(maps.Keys(env))
	var values []string
	for _, name := range names {
		values = append(values, env[name])
	}
	template, _ := placeholder.CompileText(values, columns) // admission has compiled the same
	for i, value := range template.Fill(m.Filling()) {
		env[names[i]] = value
	}
}

// Values returns a member's value for each column, or nil unless it belongs to a sweep.
func (s Spec) Values() map[string]string {
	if len(s.Columns) == 0 {
		return nil
	}
	values := map[string]string{}
	for i, column := range s.Columns {
		values[column] = s.Member.Values[i]
	}
	return values
}
