package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
)

// dependencies collects what one job waits for, and where the files of its input_from come from.
type dependencies struct {
	spec    *job.Spec
	find    Finder
	retries queue.Retries
	byID    map[string]job.Dependency
	sources []*jobv1.InputSource
}

// resolveDependencies gives a spec its After and InputSources, and gives its request whole ids.
func resolveDependencies(spec *job.Spec, find Finder, retries queue.Retries) error {
	request := spec.Request
	named := map[string]queue.Job{}
	inputs := slices.Clone(request.GetInputFrom())
	for _, ids := range job.AwaitedLists(request) {
		for i, id := range ids {
			dependency, err := find(id)
			if err != nil {
				return err
			}
			ids[i] = dependency.ID
			named[dependency.ID] = dependency
		}
	}

	if err := renameInputs(request, inputs); err != nil {
		return err
	}

	d := &dependencies{spec: spec, find: find, retries: retries, byID: map[string]job.Dependency{}}
	for _, id := range slices.Sorted(maps.Keys(named)) {
		wanted := dependencyOn(id, request)
		var err error
		switch {
		case wanted.MustSucceed && wanted.MustFail:
			err = job.Invalid("the job could never start, since job %s would have to both succeed and fail", id)
		case !wanted.ReadsFiles:
			d.add(wanted)
		case spec.RestoredFrom != "":
			err = d.addRestoredInput(id)
		case wanted.MustFail:
			d.add(wanted)
		default:
			err = d.addInput(named[id], wanted.MustSucceed)
		}
		if err != nil {
			return err
		}
	}
	spec.After = slices.Collect(maps.Values(d.byID))
	spec.InputSources = d.sources
	return nil
}

// renameInputs gives a request's input_names the whole ids that its input_from now has, in place of those that were typed.
// It drops the name of a job that is not read, which an edit of input_from leaves.
func renameInputs(request *jobv1.RunJobRequest, typed []string) error {
	asTyped := request.GetInputNames()
	if len(asTyped) == 0 {
		return nil
	}
	request.InputNames = map[string]string{}
	idsByName := map[string]string{}
	for i, id := range request.GetInputFrom() {
		name, isNamed := asTyped[typed[i]]
		if isNamed {
			request.InputNames[id] = name
		} else {
			name = id
		}
		taken := cmp.Or(idsByName[name], id) != id
		if taken || (isNamed && !plainName.MatchString(name)) {
			return job.Invalid("the input name %.70q is used twice, or is not up to 64 letters, digits, _ and -", name)
		}
		idsByName[name] = id
	}
	return nil
}

// dependencyOn returns what a request asks of one of the jobs that it names.
func dependencyOn(id string, request *jobv1.RunJobRequest) job.Dependency {
	anyEnd := slices.Contains(request.GetAfterAny(), id)
	d := job.Dependency{
		ID:         id,
		MustFail:   slices.Contains(request.GetAfterFailure(), id),
		ReadsFiles: slices.Contains(request.GetInputFrom(), id),
	}
	d.MustSucceed = slices.Contains(request.GetAfter(), id) || (d.ReadsFiles && !anyEnd && !d.MustFail)
	d.OnlyStart = !anyEnd && !d.MustSucceed && !d.MustFail
	return d
}

func (d *dependencies) add(next job.Dependency) {
	known, isKnown := d.byID[next.ID]
	next.OnlyStart = next.OnlyStart && !isKnown
	next.MustFail = next.MustFail || known.MustFail
	next.MustSucceed = next.MustSucceed || known.MustSucceed
	next.ReadsFiles = next.ReadsFiles || known.ReadsFiles
	d.byID[next.ID] = next
}

// addInput adds a job whose files are read, and the retries or the original that stand in for parts of it.
func (d *dependencies) addInput(input queue.Job, mustSucceed bool) error {
	replaced := d.spec.RetryOf != "" && hasFailed(input)
	d.add(job.Dependency{ID: input.ID, ReadsFiles: true, MustSucceed: mustSucceed && !replaced})

	var suppliers queue.Suppliers
	var err error
	switch {
	case input.IsArray() && input.Partial:
		suppliers, err = d.retries.Whole(input, !replaced)
	case replaced:
		suppliers, err = d.retries.Latest(input)
	default:
		return nil
	}
	if err == nil && mustSucceed {
		err = checkSuppliers(suppliers)
	}
	if err != nil {
		return err
	}

	var ids []string
	for _, supplier := range suppliers.Jobs {
		// A supplier that has ended supplies only the parts in which it succeeded.
		d.add(job.Dependency{ID: supplier.ID, ReadsFiles: true, MustSucceed: mustSucceed && !supplier.Ended()})
		ids = append(ids, supplier.ID)
	}
	if suppliers.Unsupplied != "" && !slices.Contains(ids, input.ID) { // with after_any, what a failure left is read too
		ids = slices.Insert(ids, 0, input.ID)
	}
	if !slices.Equal(ids, []string{input.ID}) {
		d.sources = append(d.sources, &jobv1.InputSource{Id: input.ID, Jobs: ids})
	}
	return nil
}

// addRestoredInput keeps the sources that the checkpointed job had, since it may have their files open.
func (d *dependencies) addRestoredInput(id string) error {
	d.add(job.Dependency{ID: id, ReadsFiles: true})
	for _, source := range d.spec.InputSources {
		if source.GetId() != id {
			continue
		}
		for _, supplierID := range source.GetJobs() {
			supplier, err := d.find(supplierID)
			if err != nil {
				return err
			}
			d.add(job.Dependency{ID: supplier.ID, ReadsFiles: true})
		}
		d.sources = append(d.sources, source)
	}
	return nil
}

// hasFailed reports whether a job can no longer succeed. An array cannot once a member has failed.
func hasFailed(j queue.Job) bool {
	return (j.Ended() && !j.Status.GetSucceeded()) || j.Status.GetArray().GetFailed() > 0
}

// checkSuppliers refuses a job that needs every part to succeed, where some part never can.
func checkSuppliers(suppliers queue.Suppliers) error {
	if suppliers.Unsupplied != "" {
		return fmt.Errorf("%w could never start: it needs job %s, which did not succeed; retry that one first",
			queue.ErrState, suppliers.Unsupplied)
	}
	for _, supplier := range suppliers.Jobs {
		if !supplier.Ended() && hasFailed(supplier) {
			return fmt.Errorf("%w could never start: it needs the array %s, in which a member has failed; "+
				"try again when that array has ended", queue.ErrState, supplier.ID)
		}
	}
	return nil
}
