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
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/client/internal/slurm/notation"
	"github.com/jobd/jobd/client/internal/slurm/options"
	"github.com/jobd/jobd/client/internal/slurm/task"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var srun = command{usage: "[FLAG...] COMMAND [ARG...]", badUsage: 255, run: runSrun, flags: options.Table{
	Honoured: jobFlags + "exact K,kill-on-bad-exit[= l,label mpi= overlap pty W,wait=",
	Accepted: acceptedJobFlags + `accel-bind= compress[= cpu_bind= X,disable-status msg-timeout= E,preserve-env quit-on-interrupt
		slurmd-debug= T,threads= u,unbuffered`,
	Refused: slices.Concat(refusedJobFlags, []options.Refusal{
		{Flags: "het-group=", Reason: "heterogeneous jobs are not supported"},
		{Flags: "resv-ports[=", Reason: "MPI launch is not supported"},
		{Flags: "bcast[= bcast-exclude= Z,no-allocate r,relative= send-libs[=", Reason: "jobs across several nodes are not supported"},
		{Flags: "jobid=", Reason: "jobc exec runs a command in another job"},
		{Flags: "epilog= I,immediate[= multi-prog prolog= task-epilog= task-prolog= x11[=", Reason: "this srun has no such feature"},
	}),
	Variables: map[string]string{
		"SLURM_ACCOUNT": "account", "SLURM_CONSTRAINT": "constraint", "SLURM_EXPORT_ENV": "export",
		"SLURM_KILL_BAD_EXIT": "kill-on-bad-exit", "SLURM_LABELIO": "label",
		"SLURM_MPI_TYPE": "mpi", "SLURM_OPEN_MODE": "open-mode", "SLURM_OVERCOMMIT": "overcommit", "SLURM_OVERLAP": "overlap",
		"SLURM_PARTITION": "partition", "SLURM_TIMELIMIT": "time", "SRUN_CPUS_PER_TASK": "cpus-per-task", "SRUN_EXPORT_ENV": "export",
	},
	EndsAtOperand: true,
}}

func runSrun(ctx context.Context, c *call) error {
	switch {
	case len(c.operands) == 0:
		return errors.New("no command is given to execute")
	case separatesJobs(c.operands):
		return errHeterogeneous
	}
	if err := checkOneMemoryFlag(c.flags); err != nil {
		return err
	}
	run := runAsJob
	if task.InJob() {
		run = runAsStep
	}
	code, err := run(ctx, c)
	if err != nil && code != 0 {
		c.report(err)
	} else if err != nil {
		return err
	}
	return exitCode(code)
}

// separatesJobs reports whether a : in a command is followed by another, as opposed to being an argument such as tr's.
func separatesJobs(operands []string) bool {
	at := slices.Index(operands, ":")
	return at == 0 || (at > 0 && at+2 < len(operands) && strings.HasPrefix(operands[at+1], "-"))
}

// readStep returns the step that some flags describe.
func readStep(flags options.Values, wanted resources) (task.Step, error) {
	keep, err := appends(flags)
	if err != nil {
		return task.Step{}, err
	}
	straggle, err := strconv.ParseUint(cmp.Or(flags.Get("wait"), "0"), 10, 31)
	if err != nil {
		return task.Step{}, badValue{"wait", errors.New("write a number of seconds")}
	}
	return task.Step{
		Tasks:         max(1, wanted.tasks),
		CPUsPerTask:   max(1, wanted.cpusPerTask),
		GPUs:          wanted.gpus,
		GPUsPerTask:   wanted.gpusPerTask,
		Overlap:       flags.Has("overlap"),
		Overcommit:    flags.Has("overcommit"),
		Straggle:      time.Duration(straggle) * time.Second,
		KillOnBadExit: flags.Has("kill-on-bad-exit") && flags.Get("kill-on-bad-exit") != "0",
		Quiet:         flags.Has("quiet"),
		Streams: task.Streams{
			Input:  flags.Get("input"),
			Output: flags.Get("output"),
			Error:  flags.Get("error"),
			Append: keep,
			Label:  flags.Has("label"),
		},
	}, nil
}

// runAsJob submits a job that runs the step, and stays attached to it.
func runAsJob(ctx context.Context, c *call) (int, error) {
	flags := c.given()
	s, err := newSubmission(ctx, c, flags, filepath.Base(c.operands[0]))
	if err != nil {
		return 0, err
	}
	step, err := readStep(flags, s.resources)
	if err != nil {
		return 0, err
	}
	s.request.Stdin = true
	if warning := s.request.GetTimeoutWarning(); warning != nil { // there is no script to send it to
		warning.ChildrenOf = task.StepCommand
	}
	if flags.Has("pty") {
		if step.Streams != (task.Streams{Append: step.Streams.Append}) {
			return 0, errors.New("--pty goes with none of --input, --output, --error and --label")
		}
		step.Streams.Terminal = true
		s.request.Terminal = &jobv1.TerminalSize{}
	}
	if err := s.setPlan(task.Plan{Step: &step}, c.operands, shellescape.QuoteCommand(c.operands)); err != nil {
		return 0, err
	}
	return c.host.Attach(ctx, s.request)
}

// runAsStep runs the tasks within the job that this process belongs to. It calls no server.
func runAsStep(_ context.Context, c *call) (int, error) {
	flags := c.given()
	if tasks := os.Getenv("SLURM_NTASKS"); tasks != "" && !flags.Has("ntasks", "ntasks-per-node", "ntasks-per-gpu") {
		flags = append(flags, options.Value{Flag: "ntasks", Text: tasks})
	}
	if each := os.Getenv("SLURM_GPUS_PER_TASK"); each != "" && !flags.Has(gpuFlags...) {
		flags = append(flags, options.Value{Flag: "gpus-per-task", Text: each})
	}
	wanted, err := readResources(flags)
	if err != nil {
		return 0, err
	}
	step, err := readStep(flags, wanted)
	if err != nil {
		return 0, err
	}
	node := os.Getenv("SLURMD_NODENAME")
	if listed := cmp.Or(flags.Get("nodelist"), node); listed != node {
		return 0, fmt.Errorf("--nodelist is %.60q, and the job has only %s", listed, node)
	}
	if flags.Has("chdir") {
		step.Dir, err = filepath.Abs(flags.Get("chdir"))
		if err != nil {
			return 0, badValue{"chdir", err}
		}
	}
	if wanted.cpusPerTask == 0 && !flags.Has("exact", "exclusive") {
		step.CPUsPerTask = max(1, min(task.Number("SLURM_CPUS_PER_TASK"), task.Number("SLURM_CPUS_ON_NODE")/step.Tasks))
	}
	step.Limit, err = notation.ParseLimit(cmp.Or(c.flags.Get("time"), "0"))
	if err != nil {
		return 0, badValue{"time", err}
	}
	if err := enterStep(flags); err != nil {
		return 0, err
	}
	return step.Run(c.operands)
}

// enterStep gives this process the variables that its tasks are to inherit.
func enterStep(flags options.Values) error {
	exported := parseExports(flags.Get("export"))
	values := exported.values()
	for flag, name := range map[string]string{"cpus-per-task": "SLURM_CPUS_PER_TASK", "job-name": "SLURM_JOB_NAME"} {
		if flags.Has(flag) {
			values[name] = flags.Get(flag)
		}
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		isJobs := name == "JOB_CPUS" || strings.HasPrefix(name, "SLURM") || strings.HasSuffix(name, "_VISIBLE_DEVICES")
		if !isJobs && !exported.passes(name) {
			_ = os.Unsetenv(name) // which cannot fail
		}
	}
	for name, value := range values {
		if err := os.Setenv(name, value); err != nil {
			return badValue{"export", err}
		}
	}
	return nil
}
