package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// Retries follows a job through the retries and restores that were made of it.
//
// A retry of some of an array's members is an array of its own. So an array's results may be spread over several jobs,
// each of which supplies some of the members.
type Retries struct{ session *store.Session }

// Retries returns a reader for one request's use.
func (js *Jobs) Retries() Retries { return Retries{js.read()} }

// Suppliers is who has, or may yet have, a successful result for each part of a job's work.
type Suppliers struct {
	// Jobs are oldest first. The suppliers of a member are members too.
	Jobs []Job
	// Unsupplied is the id of a job or member that has not succeeded, and that no retry stands in for.
	// It is empty if there is none.
	Unsupplied string
}

// Latest returns the suppliers of a job, or of an array's own members. Of several for one part, the newest counts.
func (r Retries) Latest(j Job) (Suppliers, error) {
	suppliers := r.choose(j, nil)
	return suppliers, r.session.Err()
}

// Whole is Latest for the whole array that a partial retry goes back to. With keep, the retry supplies all its own
// members, whatever came of them or after them.
func (r Retries) Whole(retry Job, keep bool) (Suppliers, error) {
	original, err := r.originalOf(retry)
	if err != nil {
		return Suppliers{}, err
	}
	var kept *Job
	if keep {
		kept = &retry
	}
	suppliers := r.choose(original, kept)
	return suppliers, r.session.Err()
}

func (r Retries) originalOf(retry Job) (Job, error) {
	j := retry
	for j.Partial {
		id := job.RootID(j.RetryOf)
		earlier, ok := findByID(r.session, id)
		if !ok {
			gone := fmt.Errorf("%w %s has only some of the members of the array %s, which has been removed; "+
				"to read just those, name each as %[2]s.INDEX", ErrState, retry.ID, id)
			return Job{}, cmp.Or(r.session.Err(), gone)
		}
		j = earlier
	}
	return j, nil
}

// family returns a job, or a member's array, with all that was made from it, directly or not. The newest is first.
func (r Retries) family(j Job) []Job {
	const madeFrom = `WHERE j.seq IN
		(SELECT job FROM requests WHERE COALESCE(retry_of, restores) >= $1 AND COALESCE(retry_of, restores) < $2)`
	family := loadJobs(r.session, `WHERE j.seq = $1`, j.rootSeq)
	for next := 0; next < len(family); next++ {
		id := family[next].ID // which also begins the id of each of its members
		family = append(family, loadJobs(r.session, madeFrom, id, id+"~")...)
	}
	slices.SortFunc(family, func(a, b Job) int { return cmp.Compare(b.seq, a.seq) })
	return family
}

// failedParts returns, by index, whether each member of an array has failed. Any other job is its own one part.
func (r Retries) failedParts(j Job) map[int64]bool {
	if !j.IsArray() {
		var index int64
		if j.IsMember() {
			index = j.Member.Index
		}
		return map[int64]bool{index: j.Ended() && !j.Status.GetSucceeded()}
	}
	parts := map[int64]bool{}
	for row := range r.session.Rows(`SELECT idx, failed > 0 FROM jobs WHERE seq > $1 AND seq <= $2`, j.seq, j.lastSeq()) {
		var index int64
		var failed bool
		row.Scan(&index, &failed)
		parts[index] = failed
	}
	return parts
}

// choose gives each of a job's parts to the newest of its family in which that part has not failed, unless kept has it.
func (r Retries) choose(j Job, kept *Job) Suppliers {
	var chosen Suppliers
	wanted := r.failedParts(j)
	if kept != nil {
		chosen.Jobs = append(chosen.Jobs, *kept)
		for index := range r.failedParts(*kept) {
			delete(wanted, index)
		}
	}
	for _, candidate := range r.family(j) {
		before := len(wanted)
		if before == 0 {
			break
		}
		for index, failed := range r.failedParts(candidate) {
			if !failed {
				delete(wanted, index)
			}
		}
		if len(wanted) < before {
			chosen.Jobs = append(chosen.Jobs, r.counterpart(j, candidate))
		}
	}
	slices.Reverse(chosen.Jobs)

	switch {
	case len(wanted) == 0:
	case j.IsArray():
		first := slices.Min(slices.Collect(maps.Keys(wanted)))
		chosen.Unsupplied = job.MemberID(j.Root, &first)
	default:
		chosen.Unsupplied = j.ID
	}
	return chosen
}

// counterpart returns a supplier or, if what it supplies is a member, its own member with that index.
func (r Retries) counterpart(j, supplier Job) Job {
	if !j.IsMember() {
		return supplier
	}
	member, ok := findMember(r.session, supplier, j.Member.Index)
	if !ok {
		r.session.Fail(ErrNotFound)
		return supplier
	}
	return member
}

// MemberSources says which of several arrays, oldest first, has the files of each member. It is the last in which the
// member succeeded or, if there is none, the last that has the member. The values are indexes of arrays.
func (r Retries) MemberSources(arrays []Job) (map[int64]int, error) {
	sources := map[int64]int{}
	succeeded := map[int64]bool{}
	for place, array := range arrays {
		for index, failed := range r.failedParts(array) {
			if !failed || !succeeded[index] {
				sources[index] = place
				succeeded[index] = !failed
			}
		}
	}
	return sources, r.session.Err()
}
