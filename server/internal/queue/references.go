package queue

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

const (
	// latestWord stands for the caller's latest job.
	latestWord = "last"
	// maxCandidates is how many jobs the refusal of an ambiguous reference names.
	maxCandidates = 5
	// shortestDigitPrefix is the fewest digits that are taken for the start of an id. Fewer are a mistyped number.
	shortestDigitPrefix = 4
	// printedPrefix is the length to which jobc cuts an id. Such a prefix always counts, even if it is all digits.
	printedPrefix = 8
)

var (
	wholeID      = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	idPrefix     = regexp.MustCompile(`^[0-9a-f][0-9a-f-]*$`)
	jobNumber    = regexp.MustCompile(`^[1-9][0-9]{0,17}$`)
	memberSuffix = regexp.MustCompile(`^(.+)\.([0-9]{1,18})$`)
)

// Viewpoint says whose jobs a reference can mean.
type Viewpoint struct {
	// Caller is whose latest job a name or "last" stands for. If it is empty, neither stands for any.
	Caller string
	// Reach is the only owner whose jobs exist. If it is empty, everyone's do.
	Reach string
}

// Find returns the job that a user means by a reference: an id, a prefix of one, a number, a name or "last", perhaps
// followed by .INDEX for a member. If that could mean several jobs, it returns an [ErrAmbiguous] that names them.
//
// A whole id and a number always mean their own job, whatever other jobs are named, since scripts hold on to those.
func (js *Jobs) Find(reference string, from Viewpoint) (Job, error) {
	search := referenceSearch{session: js.read(), from: from}
	found := search.membersOrRoots(strings.TrimSpace(reference))
	slices.SortFunc(found, func(a, b Job) int { return cmp.Compare(b.seq, a.seq) })
	found = slices.CompactFunc(found, func(a, b Job) bool { return a.seq == b.seq })
	switch {
	case search.session.Err() != nil:
		return Job{}, search.session.Err()
	case len(found) == 0:
		return Job{}, fmt.Errorf("%w: %.60q", ErrNotFound, reference)
	case len(found) > 1:
		return Job{}, fmt.Errorf("%.60q %w: %s", reference, ErrAmbiguous, describeCandidates(found))
	}
	return found[0], nil
}

func describeCandidates(jobs []Job) string {
	var described []string
	for _, j := range jobs[:min(len(jobs), maxCandidates)] {
		number := job.MemberID(strconv.FormatInt(j.Number, 10), j.Index())
		described = append(described, fmt.Sprintf("%s (%s)", number, j.ID))
	}
	if len(jobs) > maxCandidates {
		described = append(described, "and more")
	}
	return strings.Join(described, ", ")
}

// referenceSearch finds the jobs that one reference may mean.
type referenceSearch struct {
	session *store.Session
	from    Viewpoint
}

func (r referenceSearch) membersOrRoots(text string) []Job {
	parts := memberSuffix.FindStringSubmatch(text)
	if parts == nil {
		roots, _ := r.roots(text)
		return roots
	}
	index, _ := strconv.ParseInt(parts[2], 10, 64) // the pattern allows only digits

	var found []Job
	arrays, certain := r.roots(parts[1])
	for _, array := range arrays {
		// Of the arrays that a prefix may mean, one that lacks the member is still a candidate.
		if member, ok := findMember(r.session, array, index); ok {
			found = append(found, member)
		} else if len(arrays) > 1 {
			found = append(found, array)
		}
	}
	if certain && len(found) > 0 {
		return found
	}
	return append(found, r.named(text)...)
}

// roots returns plain jobs and arrays. It reports whether the text is an id or a number, and so can mean nothing else.
func (r referenceSearch) roots(text string) (found []Job, certain bool) {
	lower := strings.ToLower(text)
	if wholeID.MatchString(lower) {
		return r.reached(`j.id = $2`, lower), true
	}

	mayBePrefix := idPrefix.MatchString(lower)
	if jobNumber.MatchString(text) {
		number, _ := strconv.ParseInt(text, 10, 64) // the pattern allows only digits
		var last int64
		r.session.Get(`SELECT last_number FROM totals`).Scan(&last)
		found = r.reached(`j.number = $2`, number)
		if len(found) == 0 && number <= last {
			found = r.numberedMember(number)
		}
		if number <= last && len(text) < printedPrefix { // even if that job has been removed
			return found, true
		}
		tooLongForNumber := len(text) >= shortestDigitPrefix && len(text) > len(strconv.FormatInt(last, 10))
		mayBePrefix = tooLongForNumber || len(text) >= printedPrefix
	}

	// A step's name is in a file, and must go on working when some job's id comes to begin with db or e2e.
	named := r.named(text)
	isShortStep := len(named) > 0 && named[0].FlowRun != 0 && len(text) < printedPrefix
	if mayBePrefix && !isShortStep {
		found = append(found, r.reached(`j.id >= $2 AND j.id < $3 ORDER BY j.id LIMIT $4`, lower, lower+"~", maxCandidates+1)...)
	}
	if lower == latestWord {
		found = append(found, loadJobs(r.session, `WHERE j.seq =
			(SELECT seq FROM jobs {{indexedBy "jobs_by_owner"}} WHERE owner = $1 AND id IS NOT NULL ORDER BY seq DESC LIMIT 1)`,
			r.from.Caller)...)
	}
	return append(found, named...), false
}

// numberedMember returns the member that has a number of its own, if there is one.
func (r referenceSearch) numberedMember(number int64) []Job {
	members := r.reached(`j.seq = (SELECT seq + $2 - number FROM jobs WHERE number <= $2 ORDER BY number DESC LIMIT 1)`, number)
	return slices.DeleteFunc(members, func(j Job) bool { return j.MemberNumber() != number })
}

// reached returns the jobs within reach that a condition selects. The condition's arguments begin at $2.
func (r referenceSearch) reached(condition string, args ...any) []Job {
	return loadJobs(r.session, `WHERE $1 IN ('', j.owner) AND `+condition, append([]any{r.from.Reach}, args...)...)
}

// named returns the caller's latest job with a name, if there is one. A flow's step counts as of the latest run that
// had it, even if that run reused an older job.
func (r referenceSearch) named(name string) []Job {
	var newest, step, stepUsed int64
	r.session.Get(`SELECT job FROM requests {{indexedBy "requests_by_name"}}
		WHERE owner = $1 AND name = $2 AND name != '' ORDER BY job DESC LIMIT 1`, r.from.Caller, name).Scan(&newest)
	r.session.Get(`SELECT job, used FROM flow_steps {{indexedBy "flow_steps_by_name"}}
		WHERE owner = $1 AND name = $2 AND latest = 1 ORDER BY used DESC LIMIT 1`, r.from.Caller, name).Scan(&step, &stepUsed)
	if stepUsed >= newest {
		newest = step
	}
	// A job that a later run has replaced is a stale result, even once that run's job has been removed.
	return loadJobs(r.session, `WHERE j.seq = $1
		AND (j.flow_run = 0 OR EXISTS (SELECT 1 FROM flow_steps s WHERE s.job = j.seq AND s.job > 0 AND s.latest = 1))`, newest)
}
