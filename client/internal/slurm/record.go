package slurm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/notation"
)

// record is one line of sacct's: a whole job, or the one step that stands for all that ran in it.
type record struct {
	entry
	// step is empty for the whole job.
	step string
	// unit and unconverted say how sizes are written.
	unit        string
	unconverted bool
}

// withSteps returns the records of a whole job, or only that of its step if the ids name just that.
func (r record) withSteps(ids []jobID, withoutSteps bool) []record {
	if withoutSteps || r.node == "" {
		return []record{r}
	}
	step := r
	step.step = "batch"
	if r.request().GetStdin() { // as a job of srun's has
		step.step = "0"
	}
	namesStep := slices.ContainsFunc(ids, func(id jobID) bool { return id.step != "" && id.covers(r.job) })
	namesJob := slices.ContainsFunc(ids, func(id jobID) bool { return id.step == "" && id.covers(r.job) })
	if !namesStep || namesJob {
		return []record{r, step}
	}
	if slices.ContainsFunc(ids, func(id jobID) bool { return id.step == step.step && id.covers(r.job) }) {
		return []record{step}
	}
	return nil
}

func (r record) withStep(id string) string {
	if r.step == "" {
		return id
	}
	return id + "." + r.step
}

// size writes one in the unit that was asked for, or else in the field's own.
func (r record) size(bytes int64, unit string) string {
	switch {
	case r.unconverted && unit != "":
		return fmt.Sprint(bytes)
	case r.unconverted:
		unit = "M"
	}
	return notation.Size(bytes, cmp.Or(r.unit, unit))
}

func wholeMinutes(d time.Duration) string { return fmt.Sprint(int((d + time.Minute - 1).Minutes())) }

func cpuCount(r record) string { return fmt.Sprint(r.cpus()) }

// taskCount returns that of a step. A batch script is one task.
func taskCount(r record) string {
	if r.step == "batch" {
		return "1"
	}
	return r.variable("SLURM_NTASKS")
}

func requested(r record) string { return fmt.Sprintf("billing=%d,%s", r.cpus(), r.resources(r.unit)) }

func allocated(r record) string {
	switch {
	case r.node == "":
		return ""
	case r.step == "":
		return requested(r)
	}
	return r.resources(r.unit)
}

func eligible(r record) string {
	created := asTime(r.job.GetCreatedAt())
	if begin := asTime(r.request().GetStartAt()); begin.After(created) {
		return formatTime(begin, "")
	}
	return r.submitted()
}

func recordedName(r record) string {
	if r.step == "batch" {
		return r.step
	}
	return r.name()
}

func recordedStart(r record) string {
	if jobstate.HasEnded(r.status) {
		return formatTime(asTime(r.status.GetStartedAt()), "None")
	}
	return formatTime(asTime(r.status.GetStartedAt()), "Unknown")
}

// recordedState never adds who has cancelled a job: Snakemake would not know that state, and would wait for ever.
func recordedState(r record) string {
	state := r.state()
	killedBySignal := state == failed && exitOf(r.status).signal != 0
	switch {
	case state == completing:
		return running.name
	case r.step != "" && (state == timedOut || state == requeued || state == nodeFailed || killedBySignal):
		return cancelled.name
	}
	return state.name
}

func recordedExit(r record) string {
	state := r.state()
	if r.step == "" && (state == timedOut || state == cancelled || state == requeued) {
		return exit{}.String()
	}
	return exitOf(r.status).String()
}
