package worker

import (
	"cmp"

	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Runtime is a way to run a job. Only this module implements it.
type Runtime interface {
	driver.Sealed
}

// Process returns the default runtime. It runs a program from the host's files, in namespaces whose
// pid 1 is the shim, and needs no other software.
func Process() Runtime { return driver.Seal(process{}) }

type process struct{}

func (process) Name() string { return "process" }

func (process) Prepare(plan *driver.Plan) error {
	job := plan.Job
	dir := job.Dir
	if job.Isolated {
		dir = sandbox.JobDir
		sandbox.Namespaces(&plan.Shim, job.PrivateNetwork)
	}
	job.WorkDir = cmp.Or(job.WorkDir, dir)
	if job.Allow != nil { // its directory may come with files, and programs obey those in HOME
		job.SetDefault("HOME", cmp.Or(plan.Home, "/nonexistent"))
	}
	job.SetDefault("HOME", cmp.Or(plan.Home, dir))
	job.SetDefault("JOB_DIR", dir)
	if len(job.Inputs) > 0 {
		job.SetDefault("JOB_INPUTS", sandbox.InputsDir)
	}
	plan.Launch.Process = &job
	return nil
}
