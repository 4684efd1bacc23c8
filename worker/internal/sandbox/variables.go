package sandbox

import (
	"cmp"
	"math"
	"slices"
	"strconv"
)

// CPUsVariable holds how many threads a job can keep busy. It is the one JOB_ variable that a job's owner may set.
const CPUsVariable = "JOB_CPUS"

const openMPThreads = "OMP_NUM_THREADS" // which GNU nproc obeys too

var (
	// threadVariables size the thread pools of programs that would otherwise count the host's cores.
	threadVariables = []string{openMPThreads, "GOMAXPROCS", "RAYON_NUM_THREADS", "CARGO_BUILD_JOBS", "PYTHON_CPU_COUNT", "LOKY_MAX_CPU_COUNT", "POLARS_MAX_THREADS"}
	// mathVariables outrank OpenMP's, so they follow it.
	mathVariables = []string{"OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"}
)

// SizesThreads reports whether a variable is one that [AddDefaults] sets by a job's limit of CPUs.
func SizesThreads(name string) bool {
	return slices.Contains(threadVariables, name) || slices.Contains(mathVariables, name)
}

// Threads returns how many a job can keep busy under a limit of CPUs, which is 0 if there is none.
func Threads(cpus float64, hostCPUs int) int {
	if cpus == 0 {
		return hostCPUs
	}
	return min(int(math.Ceil(cpus)), hostCPUs)
}

// AddDefaults gives a job's environment those of the usual variables that it lacks.
func AddDefaults(env map[string]string, account string, cpus float64, hostCPUs int) {
	add := func(value string, names ...string) {
		for _, name := range names {
			if _, set := env[name]; !set {
				env[name] = value
			}
		}
	}
	if account != "" {
		add(account, "USER", "LOGNAME")
	}
	add("1", PythonUnbuffered)
	add(strconv.Itoa(Threads(cpus, max(1, hostCPUs))), CPUsVariable)
	if cpus > 0 {
		add(env[CPUsVariable], threadVariables...)
		add(cmp.Or(env[openMPThreads], env[CPUsVariable]), mathVariables...)
	}
}

// PythonUnbuffered is set for each job, since Python holds back what it prints to a pipe, and loses that at a SIGTERM.
const PythonUnbuffered = "PYTHONUNBUFFERED"
