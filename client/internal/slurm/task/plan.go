// Package task is the part of the Slurm commands that runs inside a job.
//
// sbatch and srun submit jobc itself as the job's program, with a [Plan] among the job's variables. There [Launch] adds
// the variables that only a running job knows. It then becomes the batch script, or runs srun's [Step]. An srun within a
// job runs its step directly.
package task

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	// planVersion is that of a [Plan]'s JSON. A plan stays with its job, so a later release must still read this one.
	planVersion = 1
	// planVariable is followed by the number of a piece of the plan, from 0.
	planVariable = "JOBD_SLURM_PLAN_"
	// pieceSize is within what Linux allows for one variable.
	pieceSize = 120 << 10
	// MaxScript leaves room for the other variables, within jobd's limit of 1 MiB for all of them.
	MaxScript = 512 << 10
)

// Plan is what a job is to run. Its texts are bytes, since JSON's strings cannot carry what is not UTF-8.
type Plan struct {
	Version int `json:"version"`
	// Script is a batch job's, and Input is the pattern of its stdin.
	Script []byte `json:"script,omitempty"`
	Input  string `json:"input,omitempty"`
	// Step is set in place of those, for a job of srun's.
	Step *Step `json:"step,omitempty"`
	// Args are the script's arguments, or the step's command.
	Args [][]byte `json:"args,omitempty"`
	// Variables are those of the user's own that have the names of jobd's, and so would not reach the job.
	Variables map[string]string `json:"variables,omitempty"`
}

// AddTo puts the plan, with some arguments, among a job's captured variables.
//
// There only the job's owner can read it, it is stored in the same write as the job, and a removal wipes it.
func (p Plan) AddTo(here *jobv1.Here, args []string) error {
	p.Version = planVersion
	p.Variables = map[string]string{}
	for name, value := range here.GetVariables() {
		if slices.Contains(jobdVariables, name) {
			p.Variables[name] = value
		}
	}
	for _, arg := range args {
		p.Args = append(p.Args, []byte(arg))
	}
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	for i, piece := range slices.Collect(slices.Chunk(data, pieceSize)) {
		// A piece may end within a character.
		here.RawVariables = append(here.RawVariables, fmt.Appendf(nil, "%s%d=%s", planVariable, i, piece))
	}
	return nil
}

// takePlan returns the plan of this process's job, and takes it out of the variables.
func takePlan() (plan Plan, args []string, _ error) {
	var text []byte
	for i := 0; ; i++ {
		name := planVariable + strconv.Itoa(i)
		piece, exists := os.LookupEnv(name)
		if !exists {
			break
		}
		text = append(text, piece...)
		_ = os.Unsetenv(name) // which cannot fail
	}
	if len(text) == 0 {
		return plan, nil, errors.New("this is only for the jobs that sbatch and srun submit")
	}
	if err := json.Unmarshal(text, &plan); err != nil {
		return plan, nil, err
	}
	if plan.Version != planVersion {
		return plan, nil, fmt.Errorf("the job's plan has version %d, and this node's jobc knows %d", plan.Version, planVersion)
	}
	for _, arg := range plan.Args {
		args = append(args, string(arg))
	}
	return plan, args, nil
}
