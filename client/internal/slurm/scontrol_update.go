package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/notation"
	"github.com/jobd/jobd/client/internal/slurm/options"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// setting is one KEY=VALUE of an update. The key is in lower case.
type setting struct{ key, value string }

func update(ctx context.Context, c *call, args []string) error {
	var subject setting
	var settings []setting
	if len(args) > 1 && !strings.Contains(args[0], "=") { // as in "update job 7"
		args = append([]string{args[0] + "=" + args[1]}, args[2:]...)
	}
	for _, arg := range args {
		key, value, hasValue := strings.Cut(arg, "=")
		next := setting{strings.ToLower(key), value}
		if next.key == "timelimit+" || next.key == "timelimit-" { // TimeLimit+=5 is TimeLimit=+5
			next = setting{"timelimit", key[len(key)-1:] + value}
		}
		isSubject := isJobKey(key) || slices.Contains([]string{"node", "nodename", "partitionname"}, next.key)
		switch {
		case !hasValue:
			return fmt.Errorf("%.40q is not KEY=VALUE", arg)
		case isSubject && subject.key == "":
			subject = next
		default:
			settings = append(settings, next)
		}
	}
	switch {
	case subject.key == "" || len(settings) == 0:
		return errors.New("update needs JobId=, NodeName= or PartitionName=, and what to change")
	case isJobKey(subject.key):
		return actOnJobs(ctx, c, []string{subject.value}, func(ctx context.Context, s *server, job *jobv1.Job) error {
			return editJob(ctx, s, job, settings)
		})
	}
	return updateState(ctx, c, subject, settings)
}

// jobEdit is the request that one update makes of one job.
type jobEdit struct {
	server  *server
	job     *jobv1.Job
	changes *jobv1.RunJobRequest
	unset   []string
}

// jobSettings are the keys of a job that an update can change. Each may be abbreviated to the first that begins so.
var jobSettings = []struct {
	names []string
	apply func(*jobEdit, context.Context, string) error
}{
	{[]string{"Account"}, (*jobEdit).setAccount},
	{[]string{"ArrayTaskThrottle"}, (*jobEdit).setThrottle},
	{[]string{"Comment"}, (*jobEdit).setComment},
	{[]string{"Dependency"}, (*jobEdit).setDependency},
	{[]string{"JobName", "Name"}, (*jobEdit).setName},
	{[]string{"MinMemoryNode"}, (*jobEdit).setMemory},
	{[]string{"Nice"}, (*jobEdit).setNice},
	{[]string{"NumCPUs", "MinCPUsNode"}, (*jobEdit).setCPUs},
	{[]string{"Partition"}, (*jobEdit).setPartition},
	{[]string{"StartTime", "EligibleTime"}, (*jobEdit).setStart},
	{[]string{"TimeLimit"}, (*jobEdit).setLimit},
}

func jobSettingNames() (names []string) {
	for _, known := range jobSettings {
		names = append(names, known.names...)
	}
	return names
}

func editJob(ctx context.Context, s *server, job *jobv1.Job, settings []setting) error {
	if jobstate.HasEnded(job.GetStatus()) {
		return errFinished
	}
	edit := &jobEdit{server: s, job: job, changes: &jobv1.RunJobRequest{Env: map[string]string{}, Labels: map[string]string{}}}
	for _, next := range settings {
		if err := edit.apply(ctx, next); err != nil {
			return err
		}
	}
	_, err := s.EditJob(ctx, &jobv1.EditJobRequest{Id: job.GetId(), Changes: edit.changes, Unset: edit.unset})
	return err
}

func (e *jobEdit) apply(ctx context.Context, next setting) error {
	const shortestKey = 3
	for _, known := range jobSettings {
		for _, name := range known.names {
			if len(next.key) >= shortestKey && strings.HasPrefix(strings.ToLower(name), next.key) {
				return known.apply(e, ctx, next.value)
			}
		}
	}
	return fmt.Errorf("an update of %.40q is not supported; scontrol --help lists the keys", next.key)
}

func (e *jobEdit) setLabel(name, value string) {
	e.unset = append(e.unset, "labels."+name)
	if value != "" {
		e.changes.Labels[name] = value
	}
}

func (e *jobEdit) setAccount(_ context.Context, value string) error {
	e.setLabel(accountLabel, value)
	e.changes.Env["SLURM_JOB_ACCOUNT"] = value
	return nil
}

func (e *jobEdit) setComment(_ context.Context, value string) error {
	e.setLabel(commentLabel, clip(value, longestLabel))
	return nil
}

func (e *jobEdit) setName(_ context.Context, value string) error {
	e.unset = append(e.unset, "name")
	e.changes.Name = value
	e.changes.Env["SLURM_JOB_NAME"] = value
	return nil
}

func (e *jobEdit) setPartition(_ context.Context, value string) error {
	e.changes.Pool = value
	e.changes.Env["SLURM_JOB_PARTITION"] = value
	return nil
}

func (e *jobEdit) setThrottle(_ context.Context, value string) error {
	most, err := strconv.ParseUint(value, 10, 31)
	if err != nil {
		return fmt.Errorf("%.20q is no number of jobs", value)
	}
	e.changes.Array = &jobv1.Array{Parallel: cmp.Or(int32(most), e.job.GetStatus().GetArray().GetSize(), 1)}
	return nil
}

func (e *jobEdit) setDependency(ctx context.Context, value string) error {
	e.unset = append(e.unset, singleton)
	for _, kind := range dependencyKinds {
		e.unset = append(e.unset, kind.field)
	}
	if value == "0" {
		return nil
	}
	return e.server.setDependencies(ctx, e.changes, value)
}

func (e *jobEdit) limits() *jobv1.Limits {
	e.changes.Limits = cmp.Or(e.changes.GetLimits(), &jobv1.Limits{})
	return e.changes.GetLimits()
}

func (e *jobEdit) setMemory(_ context.Context, value string) error {
	bytes, err := notation.ParseMemory(value)
	e.limits().MemoryBytes = &bytes
	e.unset = append(e.unset, "env.SLURM_MEM_PER_CPU", "env.SLURM_MEM_PER_GPU")
	e.changes.Env["SLURM_MEM_PER_NODE"] = fmt.Sprint(bytes / notation.Mebibyte)
	return err
}

func (e *jobEdit) setCPUs(_ context.Context, value string) error {
	cpus, err := strconv.Atoi(value)
	if err != nil || cpus < 1 || cpus > mostCounted {
		return fmt.Errorf("%.20q is no number of CPUs", value)
	}
	e.limits().Cpus = new(float64(cpus))
	e.changes.Env["SLURM_CPUS_ON_NODE"] = value
	each, _ := strconv.ParseInt(e.job.GetRequest().GetEnv()["SLURM_MEM_PER_CPU"], 10, 64) // which is 0 without --mem-per-cpu
	if each > 0 && e.limits().MemoryBytes == nil {
		e.limits().MemoryBytes = new(each * notation.Mebibyte * int64(cpus))
	}
	return nil
}

func (e *jobEdit) setNice(_ context.Context, value string) (err error) {
	e.unset = append(e.unset, "priority")
	e.changes.Priority, err = priorityOf(cmp.Or(value, "100"))
	return err
}

func (e *jobEdit) setStart(_ context.Context, value string) error {
	at, err := notation.ParseTime(value, time.Now(), notation.Future)
	e.changes.StartAt = timestamppb.New(at)
	return err
}

// setLimit also takes +TIME and -TIME, which change the limit that the job has.
func (e *jobEdit) setLimit(_ context.Context, value string) error {
	sign := map[string]time.Duration{"+": 1, "-": -1}[value[:min(1, len(value))]]
	if sign == 0 || value == "-1" {
		limit, err := notation.ParseLimit(value)
		e.changes.Timeout = durationpb.New(limit)
		return err
	}
	change, err := notation.ParseLimit(value[1:])
	before := e.job.GetRequest().GetTimeout().AsDuration()
	if err == nil && (before == 0 || before+sign*change <= 0) {
		return errors.New("the job has no time limit to change, or would have no time left")
	}
	e.changes.Timeout = durationpb.New(before + sign*change)
	return err
}

// updateState drains nodes or pauses a pool, or undoes that. jobd keeps no reason for either.
func updateState(ctx context.Context, c *call, subject setting, settings []setting) error {
	settings = slices.DeleteFunc(settings, func(s setting) bool { return s.key == "reason" })
	takesNoJobs := map[string]bool{"drain": true, "resume": false, "undrain": false, "idle": false}
	if subject.key == "partitionname" {
		takesNoJobs = map[string]bool{"down": true, "up": false}
	}
	if len(settings) != 1 || settings[0].key != "state" {
		return errors.New("of a node or a partition, only the State can be updated; the rest is in jobd's config")
	}
	closed, known := takesNoJobs[strings.ToLower(settings[0].value)]
	if !known {
		return fmt.Errorf("the state %.20q is refused; a node takes DRAIN or RESUME, and a partition UP or DOWN", settings[0].value)
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	names, err := notation.ExpandHosts(options.Split(subject.value))
	for _, name := range names {
		var refusal error
		if subject.key == "partitionname" {
			_, refusal = s.UpdatePool(ctx, &jobv1.UpdatePoolRequest{Name: name, Paused: &closed})
		} else {
			_, refusal = s.UpdateNode(ctx, &jobv1.UpdateNodeRequest{Name: name, Drained: &closed})
		}
		if refusal != nil {
			c.report(refusal)
		}
	}
	return err
}
