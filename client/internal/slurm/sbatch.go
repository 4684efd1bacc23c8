package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jobd/jobd/client/internal/slurm/notation"
	"github.com/jobd/jobd/client/internal/slurm/options"
	"github.com/jobd/jobd/client/internal/slurm/task"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// noRequeueVariable marks a job that scontrol must not requeue.
const noRequeueVariable = "SLURM_NO_REQUEUE"

var sbatch = command{usage: "[FLAG...] [SCRIPT [ARG...]]", flags: sbatchFlags, badUsage: 255, run: runSbatch}

var sbatchFlags = options.Table{
	Honoured: jobFlags + "a,array= ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue W,wait wrap=",
	Accepted: acceptedJobFlags + "batch= wait-all-nodes=",
	Refused: append(slices.Clone(refusedJobFlags), options.Refusal{
		Flags: "export-file= get-user-env[=", Reason: "variables come from --export, or from a script that begins with #!/bin/bash -l",
	}),
	Variables: map[string]string{
		"SBATCH_ACCOUNT": "account", "SBATCH_ARRAY_INX": "array", "SBATCH_CLUSTERS": "clusters", "SBATCH_CONSTRAINT": "constraint",
		"SBATCH_CONTAINER": "container", "SBATCH_CPUS_PER_GPU": "cpus-per-gpu", "SBATCH_ERROR": "error", "SBATCH_EXCLUSIVE": "exclusive",
		"SBATCH_EXPORT": "export", "SBATCH_GET_USER_ENV": "get-user-env", "SBATCH_GPUS": "gpus", "SBATCH_GPUS_PER_NODE": "gpus-per-node",
		"SBATCH_GPUS_PER_TASK": "gpus-per-task", "SBATCH_GRES": "gres", "SBATCH_IGNORE_PBS": "ignore-pbs", "SBATCH_INPUT": "input",
		"SBATCH_JOB_NAME": "job-name", "SBATCH_MEM_PER_CPU": "mem-per-cpu", "SBATCH_MEM_PER_GPU": "mem-per-gpu", "SBATCH_MEM_PER_NODE": "mem",
		"SBATCH_NO_REQUEUE": "no-requeue", "SBATCH_OPEN_MODE": "open-mode", "SBATCH_OUTPUT": "output", "SBATCH_OVERCOMMIT": "overcommit",
		"SBATCH_PARTITION": "partition", "SBATCH_REQUEUE": "requeue", "SBATCH_RESERVATION": "reservation", "SBATCH_SIGNAL": "signal",
		"SBATCH_TIMELIMIT": "time", "SBATCH_WAIT": "wait",
	},
	EndsAtOperand: true,
}

var errHeterogeneous = errors.New("a : between commands is refused: heterogeneous jobs are not supported")

func runSbatch(ctx context.Context, c *call) error {
	script, flags, err := readBatch(c)
	if err != nil {
		return err
	}
	s, err := newSubmission(ctx, c, flags, script.name)
	if err != nil {
		return err
	}
	if err := s.makeBatch(script); err != nil {
		return err
	}
	job, err := s.server.Submit(ctx, s.request)
	if err != nil {
		return fmt.Errorf("batch job submission failed: %w", err)
	}
	if job.GetStatus().GetState() == jobv1.JobState_JOB_STATE_FAILED {
		c.warn("job %d %s", job.GetNumber(), strings.TrimPrefix(job.GetStatus().GetMessage(), "it "))
	}
	c.printSubmitted(flags, job.GetNumber())
	if !flags.Has("wait") {
		return nil
	}
	if err := c.out.Flush(); err != nil {
		return err
	}
	return s.server.awaitBatch(ctx, job.GetId())
}

// readBatch returns the script, and all the flags: the script's own, then those of the variables, then the command line's.
func readBatch(c *call) (s script, flags options.Values, err error) {
	var header options.Header
	switch {
	case len(c.operands) > 0 && c.operands[0] == ":":
		return s, nil, errHeterogeneous
	case c.flags.Has("wrap"):
		s, err = wrapScript(c.flags.Get("wrap"), c.operands)
	default:
		s, err = readScript(c.operands)
		if err == nil {
			header, err = sbatchFlags.ReadHeader(s.text)
		}
	}
	flags = slices.Concat(header.Flags, c.given())
	switch {
	case err != nil:
		return s, nil, err
	case header.ForeignLine > 0 && !flags.Has("ignore-pbs"):
		return s, nil, fmt.Errorf("line %d of the script is a #PBS or #BSUB directive, which is refused; write it as #SBATCH, or give --ignore-pbs",
			header.ForeignLine)
	case header.Flags.Has("wrap"):
		return s, nil, errors.New("--wrap is for the command line, and not for a script")
	case strings.EqualFold(flags.Get("kill-on-invalid-dep"), "no"):
		return s, nil, errors.New("--kill-on-invalid-dep=no is refused: a job whose dependency can never be met is always cancelled")
	}
	return s, flags, cmp.Or(checkClusters(header.Flags), checkOneMemoryFlag(header.Flags), checkOneMemoryFlag(c.flags))
}

// makeBatch adds to the request what only sbatch has.
func (s *submission) makeBatch(script script) error {
	s.request.Here.Variables["ENVIRONMENT"] = "BATCH"
	switch s.flags.Last("requeue", "no-requeue").Flag {
	case "requeue":
		s.request.OnLost = jobv1.OnLost_ON_LOST_RERUN
	case "no-requeue":
		s.request.Env[noRequeueVariable] = "1"
	}
	if s.flags.Has("array") {
		if err := s.setArray(s.flags.Get("array")); err != nil {
			return fmt.Errorf("invalid job array specification: %w", err)
		}
	}
	s.setOutput()
	return s.setPlan(task.Plan{Script: script.text, Input: s.flags.Get("input")}, script.args, script.title)
}

// setArray reads RANGE[%THROTTLE].
func (s *submission) setArray(text string) error {
	span, throttle, isThrottled := strings.Cut(text, "%")
	span = strings.TrimSuffix(strings.TrimPrefix(span, "["), "]")
	indexes, err := notation.ParseIndexes(strings.TrimSuffix(span, ","))
	if err != nil {
		return err
	}
	parallel := uint64(len(indexes))
	if isThrottled {
		most, err := strconv.ParseUint(throttle, 10, 31)
		if err != nil {
			return fmt.Errorf("%.20q after the %% is no number of jobs", throttle)
		}
		parallel = min(parallel, cmp.Or(most, parallel))
	}
	s.request.Array = &jobv1.Array{Range: notation.Indexes(indexes), Parallel: int32(parallel), Numbered: true}

	variables := s.request.GetHere().GetVariables()
	variables["SLURM_ARRAY_TASK_COUNT"] = fmt.Sprint(len(indexes))
	variables["SLURM_ARRAY_TASK_MIN"] = fmt.Sprint(indexes[0])
	variables["SLURM_ARRAY_TASK_MAX"] = fmt.Sprint(indexes[len(indexes)-1])
	variables["SLURM_ARRAY_TASK_STEP"] = fmt.Sprint(notation.Step(indexes))
	return nil
}

func (s *submission) setOutput() {
	standard := "slurm-%j.out"
	if s.request.GetArray() != nil {
		standard = "slurm-%A_%a.out"
	}
	stdout := cmp.Or(s.flags.Get("output"), standard)
	stderr := cmp.Or(s.flags.Get("error"), stdout)
	if stderr == "/dev/stdout" {
		stderr = stdout
	}
	s.request.StdoutFile = s.outputPath(stdout)
	s.request.MergeStderr = stderr == stdout
	if stderr != stdout {
		s.request.StderrFile = s.outputPath(stderr)
	}
}

// outputPath turns one of Slurm's patterns into a path with jobd's placeholders. It returns "" for no file.
func (s *submission) outputPath(pattern string) string {
	if slices.Contains([]string{os.DevNull, "/dev/stdout", "/dev/stderr"}, pattern) || strings.EqualFold(pattern, "none") {
		return ""
	}
	literal := strings.NewReplacer("{", "{{").Replace
	path := notation.Pattern(pattern).Fill(notation.Filling{Literal: literal, Value: func(letter string, width int) (string, bool) {
		placeholder := func(word string) string {
			if width == 0 {
				return "{" + word + "}"
			}
			return fmt.Sprintf("{%s:%d}", word, width)
		}
		values := map[string]string{
			"j": placeholder("number"),
			"J": placeholder("number"),
			"A": placeholder("array"),
			"a": notation.NoIndex,
			"N": "{node}",
			"n": notation.Pad("0", width),
			"t": notation.Pad("0", width),
			"s": "batch",
			"u": literal(s.server.caller()),
			"x": literal(s.request.GetName()),
		}
		if s.request.GetArray() != nil {
			values["a"] = placeholder("index")
		}
		value, known := values[letter]
		return value, known
	}})
	if filepath.IsAbs(path) {
		return path
	}
	return literal(s.request.GetWorkdir()) + "/" + path
}

func (c *call) printSubmitted(flags options.Values, number int64) {
	namesCluster := len(flags.List("clusters")) > 0
	switch {
	case flags.Has("quiet"):
	case flags.Has("parsable") && namesCluster:
		fmt.Fprintf(c.out, "%d;%s\n", number, clusterName)
	case flags.Has("parsable"):
		fmt.Fprintln(c.out, number)
	case namesCluster:
		fmt.Fprintln(c.out, "Submitted batch job", number, "on cluster", clusterName)
	default:
		fmt.Fprintln(c.out, "Submitted batch job", number)
	}
}

// awaitBatch waits for a job. If that fails, it returns the highest of its members' exit codes, or else 1.
func (s *server) awaitBatch(ctx context.Context, id string) error {
	job, err := s.Wait(ctx, id)
	if err != nil || job.GetStatus().GetSucceeded() {
		return err
	}
	failures := []*jobv1.Job{job}
	if job.GetStatus().GetArray() != nil {
		failures, err = s.list(ctx, &jobv1.ListJobsRequest{Array: id, Failed: true})
		if err != nil {
			return err
		}
	}
	highest := int32(1)
	for _, failure := range failures {
		highest = max(highest, exitOf(failure.GetStatus()).code)
	}
	return exitCode(highest)
}
