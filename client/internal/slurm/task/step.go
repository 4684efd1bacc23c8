package task

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// StepCommand is the name of the process whose children are a step's tasks.
const StepCommand = "srun"

// threadVariables are those by which jobd sizes a job's thread pools.
var threadVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "GOMAXPROCS", "RAYON_NUM_THREADS",
	"CARGO_BUILD_JOBS", "PYTHON_CPU_COUNT", "LOKY_MAX_CPU_COUNT", "POLARS_MAX_THREADS",
}

// Step is some copies of one command, which run side by side within a job.
type Step struct {
	Tasks       int `json:"tasks"`
	CPUsPerTask int `json:"cpus_per_task"`
	// GPUs is how many of the job's GPUs it has to itself. With 0 it sees them all.
	GPUs int `json:"gpus,omitempty"`
	// GPUsPerTask, unless it is 0, parts those between the tasks.
	GPUsPerTask int `json:"gpus_per_task,omitempty"`
	// Overlap has it wait for no other step, and Overcommit lets it have more tasks than the job has CPUs.
	Overlap    bool `json:"overlap,omitempty"`
	Overcommit bool `json:"overcommit,omitempty"`

	// Dir, unless it is empty, is where the tasks run. The paths of Streams do not depend on it.
	Dir     string  `json:"-"`
	Streams Streams `json:"streams"`
	// Limit, unless it is 0, is how long it may run, and Straggle how long it may after its first task has ended.
	Limit         time.Duration `json:"limit,omitempty"`
	Straggle      time.Duration `json:"straggle,omitempty"`
	KillOnBadExit bool          `json:"kill_on_bad_exit,omitempty"`
	// Quiet leaves out the lines that say how tasks have failed.
	Quiet bool `json:"quiet,omitempty"`
}

// Run waits until the job has room for the step, and runs a command as its tasks. It returns their highest exit code.
func (s Step) Run(command []string) (int, error) {
	// A signal for the job's steps goes to the children of the processes with this name.
	if err := os.WriteFile("/proc/self/comm", []byte(StepCommand), 0); err != nil {
		return 1, err
	}
	held, number, err := openSlots()
	if err != nil {
		return 1, err
	}
	defer held.file.Close()
	gpus, err := s.reserve(held)
	if err != nil {
		return 1, fmt.Errorf("unable to create a step for job %s: %w", os.Getenv("SLURM_JOB_ID"), err)
	}

	id := strconv.FormatInt(number, 10)
	tasks := make([]*exec.Cmd, s.Tasks)
	for rank := range tasks {
		tasks[rank] = s.newTask(command)
		tasks[rank].Env = s.environment(id, rank, gpus)
	}
	finish, err := s.Streams.connect(tasks, id)
	if err != nil {
		return 1, err
	}
	code, err := s.supervise(tasks)
	if err := cmp.Or(err, finish()); err != nil {
		return cmp.Or(code, 1), err
	}
	return code, nil
}

// newTask looks for the program on PATH and then, as Slurm does, in the task's directory.
func (s Step) newTask(command []string) *exec.Cmd {
	task := exec.Command(command[0], command[1:]...)
	task.Dir = s.Dir
	_, notLocal := exec.LookPath(cmp.Or(s.Dir, ".") + "/" + command[0])
	switch {
	case errors.Is(task.Err, exec.ErrDot): // the user's PATH asks for that
		task.Err = nil
	case errors.Is(task.Err, exec.ErrNotFound) && notLocal == nil:
		task.Path = "./" + command[0]
		task.Err = nil
	}
	return task
}

// reserve returns the GPUs that the step has to itself.
func (s Step) reserve(held slots) ([]string, error) {
	all := jobGPUs()
	cpus := demand{first: firstCPU, total: Number("SLURM_CPUS_ON_NODE"), count: s.Tasks * s.CPUsPerTask}
	if s.Overcommit {
		cpus.count = min(cpus.count, cpus.total)
	}
	switch {
	case cpus.count > cpus.total:
		return nil, fmt.Errorf("it asks for %d CPUs, and the job has %d", cpus.count, cpus.total)
	case s.GPUs > len(all):
		return nil, fmt.Errorf("it asks for %d GPUs, and the job has %d", s.GPUs, len(all))
	case s.Overlap || os.Getenv("SLURM_STEP_ID") != "": // a step within another would wait for that one for ever
		return all[:s.GPUs], nil
	}
	places, err := held.take(cpus, demand{first: firstGPU, total: len(all), count: s.GPUs})
	var gpus []string
	for _, place := range places {
		gpus = append(gpus, all[place])
	}
	return gpus, err
}

// environment returns one task's variables. Of two with one name, the later counts.
func (s Step) environment(step string, rank int, gpus []string) []string {
	env := os.Environ()
	set := func(value any, names ...string) {
		for _, name := range names {
			env = append(env, fmt.Sprint(name, "=", value))
		}
	}
	var ranks []string
	for other := range s.Tasks {
		ranks = append(ranks, strconv.Itoa(other))
	}
	set(step, "SLURM_STEP_ID", "SLURM_STEPID")
	set(rank, "SLURM_PROCID", "SLURM_LOCALID")
	set(strings.Join(ranks, ","), "SLURM_GTIDS")
	set(s.Tasks, "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE")
	set(1, "SLURM_STEP_NUM_NODES")
	if s.Dir != "" {
		set(s.Dir, "PWD")
	}
	set(os.Getenv("SLURMD_NODENAME"), "SLURM_STEP_NODELIST")

	if s.GPUsPerTask > 0 {
		gpus = gpus[rank*s.GPUsPerTask:][:s.GPUsPerTask]
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		// jobd sizes thread pools for the whole job, and each of several tasks has only its part.
		sizedForJob := slices.Contains(threadVariables, name) && value == os.Getenv("JOB_CPUS")
		switch {
		case sizedForJob && s.Tasks > 1:
			set(s.CPUsPerTask, name)
		case slices.Contains(gpuVariables, name) && len(gpus) > 0:
			set(strings.Join(gpus, ","), name, "SLURM_STEP_GPUS")
		}
	}
	return env
}
