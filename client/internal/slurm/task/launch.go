package task

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/client/internal/slurm/notation"
)

const (
	// scriptName is that of the batch script's copy, in the job's directory.
	scriptName = "slurm_script"
	// DirVariable holds the job's directory, in place of JOB_DIR.
	DirVariable = "SLURM_JOBD_DIR"
)

// jobdVariables are those by which jobd describes a job. Slurm's scripts use such names for their own ends, so [Launch]
// takes them away. JOB_CPUS stays, since it marks the thread counts that jobd has set.
var jobdVariables = []string{"JOB_ARRAY", "JOB_ATTEMPT", "JOB_DIR", "JOB_ID", "JOB_INDEX", "JOB_INPUTS", "JOB_ITEM", "JOB_NODE", "JOB_NUMBER"}

// DescribesEnclosingJob reports whether a variable of this process is jobd's, from a job that is not sbatch's or srun's.
func DescribesEnclosingJob(name string) bool {
	return slices.Contains(jobdVariables, name) && os.Getenv("JOB_ATTEMPT") != ""
}

// Launch runs the plan of the job whose main process this is, and returns the exit code. For a batch script it returns
// only if that cannot be started. Such a code is the errno, as in Slurm.
func Launch() (int, error) {
	plan, args, err := takePlan()
	if err != nil {
		return 1, err
	}
	describeJob()
	for _, name := range jobdVariables {
		_ = os.Unsetenv(name) // which cannot fail
	}
	for name, value := range plan.Variables {
		_ = os.Setenv(name, value) // jobd has checked it
	}
	if plan.Step != nil {
		return plan.Step.Run(args)
	}
	err = runScript(plan, args)
	errno, _ := errors.AsType[unix.Errno](err)
	return cmp.Or(int(errno), 1), err
}

// describeJob sets those of Slurm's variables that depend on the job's number, its attempt, its node or its limits.
func describeJob() {
	set := func(value string, names ...string) {
		for _, name := range names {
			_ = os.Setenv(name, value) // which fails only for a malformed name
		}
	}
	set(os.Getenv("JOB_NUMBER"), "SLURM_JOB_ID", "SLURM_JOBID")
	set(os.Getenv("JOB_NODE"), "SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME", "HOSTNAME")
	set(os.Getenv("JOB_DIR"), DirVariable)
	cpus := Number("JOB_CPUS")
	if cpus >= runtime.NumCPU() { // JOB_CPUS stops at the host's cores, and a server may give out more
		cpus = max(cpus, Number("SLURM_CPUS_ON_NODE"))
	}
	set(strconv.Itoa(cpus), "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE")
	set(strconv.Itoa(os.Getuid()), "SLURM_JOB_UID")
	set(strconv.Itoa(os.Getgid()), "SLURM_JOB_GID")
	set(strconv.Itoa(os.Getpid()), "SLURM_TASK_PID")
	set(cmp.Or(os.Getenv("TMPDIR"), "/tmp"), "TMPDIR")
	if array := os.Getenv("JOB_ARRAY"); array != "" {
		set(array, "SLURM_ARRAY_JOB_ID")
		set(os.Getenv("JOB_INDEX"), "SLURM_ARRAY_TASK_ID")
	}
	if attempt := Number("JOB_ATTEMPT"); attempt > 1 {
		set(strconv.Itoa(attempt-1), "SLURM_RESTART_COUNT")
	}
	if gpus := jobGPUs(); len(gpus) > 0 {
		set(strings.Join(gpus, ","), "SLURM_JOB_GPUS")
	}
}

// Number returns the value of a variable, or 0 if that is no number.
func Number(variable string) int {
	n, _ := strconv.Atoi(os.Getenv(variable))
	return n
}

// InJob reports whether this process belongs to a job of sbatch's or srun's.
func InJob() bool { return os.Getenv("SLURM_JOB_ID") != "" && os.Getenv(DirVariable) != "" }

// runScript replaces this process with the script's interpreter. It reads the #! line itself, since the job's
// directory may be on a filesystem where nothing can be executed.
func runScript(plan Plan, args []string) error {
	path := filepath.Join(os.Getenv(DirVariable), scriptName)
	if err := os.WriteFile(path, plan.Script, 0o700); err != nil {
		return err
	}
	if plan.Input != "" {
		input, err := os.Open(fill(plan.Input, "batch", 0))
		if err != nil {
			return err
		}
		if err := unix.Dup3(int(input.Fd()), 0, 0); err != nil {
			return err
		}
	}

	line, _, _ := bytes.Cut(plan.Script, []byte("\n"))
	interpreter := strings.Trim(strings.TrimPrefix(string(line), "#!"), " \t")
	command := []string{interpreter}
	if end := strings.IndexAny(interpreter, " \t"); end >= 0 { // as for the kernel, all the rest is one argument
		command = []string{interpreter[:end], strings.TrimLeft(interpreter[end:], " \t")}
	}
	command = append(append(command, path), args...)
	return fmt.Errorf("bad interpreter %s: %w", command[0], unix.Exec(command[0], command, os.Environ()))
}

// fill returns the name of a file for one task of a step.
func fill(pattern, step string, rank int) string {
	job := os.Getenv("SLURM_JOB_ID")
	numbers := map[string]string{
		"j": job,
		"A": cmp.Or(os.Getenv("SLURM_ARRAY_JOB_ID"), job),
		"a": cmp.Or(os.Getenv("SLURM_ARRAY_TASK_ID"), notation.NoIndex),
		"n": "0",
		"t": strconv.Itoa(rank),
	}
	texts := map[string]string{
		"J": strings.TrimSuffix(job+"."+step, ".batch"),
		"s": step,
		"N": os.Getenv("SLURMD_NODENAME"),
		"u": os.Getenv("SLURM_JOB_USER"),
		"x": os.Getenv("SLURM_JOB_NAME"),
	}
	return notation.Pattern(pattern).Fill(notation.Filling{Value: func(letter string, width int) (string, bool) {
		if number, known := numbers[letter]; known {
			return notation.Pad(number, width), true
		}
		text, known := texts[letter]
		return text, known
	}})
}
