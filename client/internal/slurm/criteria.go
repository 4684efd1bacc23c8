package slurm

import (
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/notation"
)

// criteria choose entries. Each list that is not empty narrows them.
type criteria struct {
	ids                                       []jobID
	users, names, partitions, accounts, nodes []string
	states                                    []state
	// endedSince, unless it is zero, lets in the jobs that have ended since then. They are otherwise left out.
	endedSince time.Time
	// withRemoved lets those be jobs that have been removed.
	withRemoved bool
}

// allTime is an endedSince that lets in every job.
var allTime = time.Unix(0, 0)

// setUsers takes names and uids.
func (c *criteria) setUsers(names []string) {
	for _, name := range names {
		if account, err := user.LookupId(name); err == nil {
			name = account.Username
		}
		c.users = append(c.users, name)
	}
}

func (c *criteria) setNodes(items []string) (err error) {
	c.nodes, err = notation.ExpandHosts(items)
	return err
}

func (c criteria) admitsAny(states []state) bool {
	return len(c.states) == 0 || slices.ContainsFunc(states, func(s state) bool { return slices.Contains(c.states, s) })
}

// admitsEnded reports whether any job that has ended can pass.
func (c criteria) admitsEnded() bool { return !c.endedSince.IsZero() && c.admitsAny(endedStates) }

// admitsJob applies those of the criteria that are the same for all of an array's members.
func (c criteria) admitsJob(e entry, s *server) bool {
	isOwner := func(name string) bool {
		return name == e.user() || name == e.job.GetOwner() || (s.isCaller(name) && e.job.GetOwner() == s.info.GetUser())
	}
	return (len(c.users) == 0 || slices.ContainsFunc(c.users, isOwner)) &&
		(len(c.names) == 0 || slices.Contains(c.names, e.name())) &&
		allows(c.partitions, e.partition()) && allows(c.accounts, e.account())
}

// admits applies the rest.
func (c criteria) admits(e entry) bool {
	isTooOld := jobstate.HasEnded(e.status) && (c.endedSince.IsZero() || e.end().Before(c.endedSince))
	return !isTooOld && allows(c.nodes, e.node) && c.admitsAny([]state{e.state()})
}

// allows reports whether a list is empty, or has a name in any letter case.
func allows(list []string, name string) bool {
	return len(list) == 0 || slices.ContainsFunc(list, func(listed string) bool { return strings.EqualFold(listed, name) })
}
