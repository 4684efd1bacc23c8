package worker

import (
	"fmt"
	"strings"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	// defaultLinger is how long the processes that outlive a job's main one may go on working.
	defaultLinger = time.Minute
	// maxLingerFactor bounds how much longer they get under a CPU limit of less than one core.
	maxLingerFactor = 10
	// namedInMessage is how many processes of a kind a message names.
	namedInMessage = 3
)

// stretchLinger lengthens the time for leftover processes under a CPU limit, so that a throttled job gets as much CPU
// time as any other.
func stretchLinger(linger time.Duration, cpus float64) time.Duration {
	if cpus == 0 || cpus >= 1 {
		return linger
	}
	return time.Duration(float64(linger) * min(1/cpus, maxLingerFactor))
}

// lowestCPULimit returns the lowest of the CPU limits that an attempt is under, or 0 if there is none. all is the
// totals of all jobs.
func (s *Spec) lowestCPULimit(all Totals) (lowest float64) {
	if s.Runtime.Capabilities().Remote {
		return s.Limits.CPUs
	}
	for _, cpus := range []float64{s.Limits.CPUs, s.Group.Totals.CPUs, all.CPUs} {
		if cpus > 0 && (lowest == 0 || cpus < lowest) {
			lowest = cpus
		}
	}
	return lowest
}

// describeLeftovers adds to a final status the processes that had to be killed.
func describeLeftovers(left control.Leftovers, s *Status) {
	var working, idle []string
	for _, killed := range left.Killed {
		s.Killed = append(s.Killed, KilledProcess(killed))
		name := fmt.Sprintf("%q (pid %d)", killed.Command, killed.PID)
		if killed.Working {
			working = append(working, name)
		} else {
			idle = append(idle, name)
		}
	}
	unlisted := max(0, left.Count-len(left.Killed)) // they follow the last that is listed
	unlistedWorking := 0
	if len(idle) == 0 {
		unlistedWorking = unlisted
	}
	s.Message += describeKilled("; killed while still at work, so output may be incomplete: ", working, unlistedWorking)
	s.Message += describeKilled("; left idle, and killed: ", idle, unlisted)
}

func describeKilled(heading string, names []string, unlisted int) string {
	if len(names) == 0 {
		return ""
	}
	named := min(len(names), namedInMessage)
	text := heading + strings.Join(names[:named], ", ")
	if more := len(names) - named + unlisted; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
