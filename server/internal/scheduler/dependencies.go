package scheduler

import (
	"fmt"
	"maps"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
)

// dependencies collects what one order waits for, and where the files of its input_from come from.
type dependencies struct {
	order   *queue.Order
	find    Finder
	retries queue.Retries

	edges   map[string]queue.Dependency // by the id of the job that is waited for
	sources []*jobv1.InputSource
}

// resolveDependencies gives an order its After and InputSources, and gives its request whole ids.
func resolveDependencies(order *queue.Order, find Finder, retries queue.Retries) error {
	request := order.Request
	named := map[string]queue.Job{}
	for _, list := range [][]string{request.GetAfter(), request.GetAfterAny(), request.GetInputFrom()} {
		for i, id := range list {
			job, err := find(id)
			if err != nil {
				return err
			}
			list[i] = job.GetId()
			named[job.GetId()] = job
		}
	}
	d := &dependencies{order: order, find: find, retries: retries, edges: map[string]queue.Dependency{}}
	for _, id := range slices.Sorted(maps.Keys(named)) {
		mustSucceed := slices.Contains(request.GetAfter(), id) || !slices.Contains(request.GetAfterAny(), id)
		if !slices.Contains(request.GetInputFrom(), id) {
			d.add(queue.Dependency{On: named[id], Success: mustSucceed})
			continue
		}
		if err := d.addInput(named[id], mustSucceed); err != nil {
			return err
		}
	}
	order.After = slices.Collect(maps.Values(d.edges))
	order.InputSources = d.sources
	return nil
}

func (d *dependencies) add(edge queue.Dependency) {
	known := d.edges[edge.On.GetId()]
	edge.Success = edge.Success || known.Success
	edge.Files = edge.Files || known.Files
	d.edges[edge.On.GetId()] = edge
}

// addInput adds a job whose files are read, and the retries or the original that stand in for parts of it.
func (d *dependencies) addInput(job queue.Job, mustSucceed bool) error {
	if d.order.RestoredFrom != "" {
		return d.addRestoredInput(job)
	}
	replaced := d.order.RetryOf != "" && hasFailed(job)
	d.add(queue.Dependency{On: job, Files: true, Success: mustSucceed && !replaced})
	var suppliers queue.Suppliers
	var err error
	switch {
	case job.IsArray() && job.IsPartial():
		suppliers, err = d.retries.Whole(job, !replaced)
	case replaced:
		suppliers, err = d.retries.Latest(job)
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
		d.add(queue.Dependency{On: supplier, Files: true, Success: mustSucceed && !supplier.State().Final()})
		ids = append(ids, supplier.GetId())
	}
	if suppliers.Unsupplied != "" && !slices.Contains(ids, job.GetId()) { // after_any reads what a failure left, too
		ids = slices.Insert(ids, 0, job.GetId())
	}
	if !slices.Equal(ids, []string{job.GetId()}) {
		d.sources = append(d.sources, &jobv1.InputSource{Id: job.GetId(), Jobs: ids})
	}
	return nil
}

// addRestoredInput keeps the sources that the checkpointed job had, since it may have their files open.
func (d *dependencies) addRestoredInput(job queue.Job) error {
	d.add(queue.Dependency{On: job, Files: true})
	for _, source := range d.order.InputSources {
		if source.GetId() != job.GetId() {
			continue
		}
		for _, id := range source.GetJobs() {
			supplier, err := d.find(id)
			if err != nil {
				return err
			}
			d.add(queue.Dependency{On: supplier, Files: true})
		}
		d.sources = append(d.sources, source)
	}
	return nil
}

// hasFailed reports whether a job can no longer succeed. An array cannot once a member has failed.
func hasFailed(job queue.Job) bool {
	status := job.GetStatus()
	return job.State().Final() && !status.GetSucceeded() || status.GetArray().GetFailed() > 0
}

// checkSuppliers refuses a job that needs every part to succeed, where some part never can.
func checkSuppliers(suppliers queue.Suppliers) error {
	if suppliers.Unsupplied != "" {
		return fmt.Errorf("%w could never start: it needs job %s, which did not succeed; retry that one first", queue.ErrState, suppliers.Unsupplied)
	}
	for _, supplier := range suppliers.Jobs {
		if !supplier.State().Final() && hasFailed(supplier) {
			return fmt.Errorf("%w could never start: it needs the array %s, in which a member has failed; try again when that array has ended",
				queue.ErrState, supplier.GetId())
		}
	}
	return nil
}
