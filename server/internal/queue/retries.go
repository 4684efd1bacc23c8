package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobd/jobd/server/internal/store"
)

// Retries follows a job through the retries and restores that were made of it.
//
// A retry of some of an array's members is an array of its own. So an array's results may be spread over several jobs,
// each of which supplies some of the members.
type Retries struct{ read *store.Session }

// Retries returns a reader for one request's use.
func (q *Queue) Retries() Retries { return Retries{q.Store.Read()} }

// IsPartial reports whether it is a retry that has only some of the members of the array that it goes back to.
func (j Job) IsPartial() bool { return j.partial }

// Suppliers is who has, or may yet have, a successful result for each part of a job's work.
type Suppliers struct {
	// Jobs are oldest first. For a member, they are members too.
	Jobs []Job
	// Unsupplied is the id of a job or member that has not succeeded, and that no retry stands in for. It is empty if there is none.
	Unsupplied string
}

// Latest returns the suppliers of a job, or of its own members. Of several for one part, the newest counts.
func (r Retries) Latest(j Job) (Suppliers, error) {
	return r.choose(j, r.newestFirst(j), nil), r.read.Err()
}

// Whole is Latest for the whole array that a partial retry goes back to. With keep, the retry's own members count
// as they are, whatever came of them or after them.
func (r Retries) Whole(j Job, keep bool) (Suppliers, error) {
	original, err := r.originalOf(j)
	if err != nil {
		return Suppliers{}, err
	}
	var kept *Job
	if keep {
		kept = &j
	}
	return r.choose(original, r.newestFirst(original), kept), r.read.Err()
}

func (r Retries) originalOf(retry Job) (Job, error) {
	j := retry
	for j.IsPartial() {
		array, _, _ := strings.Cut(j.GetRetryOf(), ".")
		found := loadAll(r.read, `WHERE j.id = $1`, array)
		if len(found) == 0 {
			return Job{}, cmp.Or(r.read.Err(), fmt.Errorf("%w %s has only some of the members of the array %s, which has been removed; "+
				"to read just those, name each as %[2]s.INDEX", ErrState, retry.GetId(), array))
		}
		j = found[0]
	}
	return j, nil
}

// newestFirst returns a job, or a member's array, with all that was made from it, directly or not.
func (r Retries) newestFirst(j Job) []Job {
	family := loadAll(r.read, `WHERE j.seq = $1`, j.root)
	for next := 0; next < len(family); next++ {
		id := family[next].GetId() // which begins the id of each of its members too
		family = append(family, loadAll(r.read, `WHERE j.seq IN
			(SELECT job FROM requests WHERE COALESCE(retry_of, restores) >= $1 AND COALESCE(retry_of, restores) < $2)`, id, id+"~")...)
	}
	slices.SortFunc(family, func(a, b Job) int { return cmp.Compare(b.seq, a.seq) })
	return family
}

// parts returns, by index, whether each member of a job has failed. A plain job is its own part 0.
func (r Retries) parts(j Job) map[int64]bool {
	if !j.IsArray() {
		return map[int64]bool{j.GetIndex(): j.State().Final() && !j.GetStatus().GetSucceeded()}
	}
	parts := map[int64]bool{}
	for row := range r.read.Rows(`SELECT idx, failed > 0 FROM jobs WHERE seq > $1 AND seq <= $2`, j.seq, j.last()) {
		var index int64
		var failed bool
		row.Scan(&index, &failed)
		parts[index] = failed
	}
	return parts
}

// choose gives each of a job's parts to the first of the candidates in which it has not failed, unless kept has it.
func (r Retries) choose(j Job, candidates []Job, kept *Job) Suppliers {
	var chosen Suppliers
	wanted := r.parts(j)
	if kept != nil {
		chosen.Jobs = append(chosen.Jobs, *kept)
		for index := range r.parts(*kept) {
			delete(wanted, index)
		}
	}
	for _, candidate := range candidates {
		before := len(wanted)
		if before == 0 {
			break
		}
		for index, failed := range r.parts(candidate) {
			if !failed {
				delete(wanted, index)
			}
		}
		if len(wanted) < before {
			chosen.Jobs = append(chosen.Jobs, r.like(j, candidate))
		}
	}
	slices.Reverse(chosen.Jobs)
	if len(wanted) > 0 {
		chosen.Unsupplied = j.GetId()
	}
	if len(wanted) > 0 && j.IsArray() {
		chosen.Unsupplied = MemberID(j.Root, new(slices.Min(slices.Collect(maps.Keys(wanted)))))
	}
	return chosen
}

// like returns a supplier as it is or, if it supplies a member, its own member with that index.
func (r Retries) like(j, supplier Job) Job {
	if !j.IsMember() {
		return supplier
	}
	found := loadAll(r.read, `WHERE j.root = $1 AND j.idx = $2`, supplier.seq, j.GetIndex())
	if len(found) == 0 {
		r.read.Fail(ErrNotFound)
		return supplier
	}
	return found[0]
}

// MemberSources says whose directory stands for each member of several arrays, which are oldest first. It is that of the
// last in which the member succeeded or, if there is none, of the last that has it. The values are places in arrays.
func (r Retries) MemberSources(arrays []Job) (map[int64]int, error) {
	sources, succeeded := map[int64]int{}, map[int64]bool{}
	for place, array := range arrays {
		for index, failed := range r.parts(array) {
			if !failed || !succeeded[index] {
				sources[index], succeeded[index] = place, !failed
			}
		}
	}
	return sources, r.read.Err()
}
