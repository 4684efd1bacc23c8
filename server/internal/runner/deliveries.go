package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/docker/go-units"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

const (
	// queuedTimeout is how long a copy waits for a job to leave the queue, as one that has just been submitted soon does.
	queuedTimeout = 3 * time.Second
	// shortestTouch bounds how often a live sandbox is told that it is in use.
	shortestTouch = 10 * time.Millisecond
)

var errEndedInCopy = fmt.Errorf("%w ended during the copy, so some or all of the files did not reach it", queue.ErrState)

// Deliveries copies files into running jobs. It is safe for concurrent use.
type Deliveries struct {
	Control *Control
	Uploads *files.Uploads
	Disks   *queue.Disks

	moving sync.Map // from an owner to the *sync.Mutex that is held from a check of their limits until the files are in
}

// Locate is [Control.Locate] for a copy, which does not wait for a job's turn in the queue.
func (d *Deliveries) Locate(ctx context.Context, j queue.Job) (queue.Job, *cluster.Peer, error) {
	c := d.Control
	if j.IsArray() {
		return j, nil, fmt.Errorf("%w is an array; copy to one of its members, as ID.INDEX", queue.ErrState)
	}
	if c.isForConsumers(j) || c.Policy().Config.Pools[j.Pool].Kind().RunsRemotely() {
		return j, nil, errRunsElsewhere(j)
	}
	waiting, cancel := context.WithTimeout(ctx, queuedTimeout)
	defer cancel()
	j, err := c.Jobs.Await(waiting, j, func(j queue.Job) bool { return j.State() != job.Queued || j.Status.GetHeld() })
	stillQueued := errors.Is(err, context.DeadlineExceeded) || (err == nil && j.State() == job.Queued)
	if stillQueued {
		return j, nil, fmt.Errorf("%w is not running but queued; copy once it has started, or submit it with --input", queue.ErrState)
	}
	if err != nil {
		return j, nil, err
	}
	return c.Locate(ctx, j)
}

func errRunsElsewhere(j queue.Job) error {
	return fmt.Errorf("%w is in the pool %s, whose jobs run on other machines, so nothing can be copied into it; submit it with --input", queue.ErrState, j.Pool)
}

// Copy is one body for a job's directory.
type Copy struct {
	// Sender is the user toward whose max_upload it counts while it is under way.
	Sender string
	// File has no name if the body is a tar archive.
	File files.File
	Body io.Reader
	// OnMove is called once nothing is left to check, and before any file is moved in.
	OnMove func(*files.Delivery)
}

// Deliver copies into a job that Locate has found here.
func (d *Deliveries) Deliver(ctx context.Context, j queue.Job, copied Copy) error {
	to, err := d.recipientOf(j)
	if err != nil {
		return err
	}
	dir, err := files.OpenJobDir(to.attempt.Dir())
	if err == nil {
		defer dir.Close()
	}
	if to.attempt.State() != worker.Started { // in which case the directory may be a later attempt's
		return fmt.Errorf("%w is ending, so there is nothing to copy into", queue.ErrState)
	}
	if err != nil {
		return err
	}
	ctx, release := to.use(ctx)
	defer release()

	body := bodyUntil(ctx, copied.Body)
	delivery, err := d.Uploads.Receive(copied.Sender, int64(d.Control.Policy().Config.MaxUpload), copied.File, body)
	if err == nil {
		defer delivery.Close()
		err = d.move(ctx, delivery, to, dir, copied.OnMove)
	}
	if err != nil && to.attempt.State() != worker.Started {
		return errEndedInCopy
	}
	return err
}

// recipient is a running job that may be copied into.
type recipient struct {
	attempt *worker.Attempt
	owner   policy.User
	request *jobv1.RunJobRequest
}

// recipientOf holds a copy to the owner's entry as it is now, as a command is.
func (d *Deliveries) recipientOf(j queue.Job) (recipient, error) {
	c := d.Control
	attempt, err := c.attemptOf(j, "copy into")
	if err != nil {
		return recipient{}, err
	}
	details, err := c.Jobs.Details(j)
	if err != nil {
		return recipient{}, err
	}
	if details.Damage != nil {
		return recipient{}, fmt.Errorf("%w has a damaged record, so its limits are not known", queue.ErrState)
	}
	request := details.Spec.Request
	if slices.Contains(config.RemoteRuntimes, request.GetRuntime()) { // its pool may have been changed since
		return recipient{}, errRunsElsewhere(j)
	}
	p := c.Policy()
	owner, err := p.FindOwner(j.Owner)
	if err != nil {
		return recipient{}, err
	}
	allow, err := p.AllowInside(owner, request)
	if err != nil {
		return recipient{}, err
	}
	if len(allow) > 0 {
		return recipient{}, policy.Denied("the job is under an allow-list, and a copy could replace what an allowed program is about to run; submit it with --input")
	}
	return recipient{attempt: attempt, owner: owner, request: request}, nil
}

// use keeps a live sandbox from going idle until release, after which it has its whole idle timeout again.
// The context ends with the job.
func (r recipient) use(parent context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(parent)
	var ticks <-chan time.Time
	if r.request.GetSandbox() {
		ticks = time.Tick(max(shortestTouch, r.request.GetIdleTimeout().AsDuration()/4))
	}
	r.attempt.Touch()
	var touching sync.WaitGroup
	touching.Go(func() {
		defer cancel()
		for {
			select {
			case <-ticks:
				r.attempt.Touch()
			case <-r.attempt.Done():
				return
			case <-ctx.Done():
				return
			}
		}
	})
	return ctx, func() {
		cancel()
		touching.Wait()
		r.attempt.Touch()
	}
}

// bodyUntil returns a reader that fails once ctx has ended.
func bodyUntil(ctx context.Context, body io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return body.Read(p)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// move puts the files in, if the job's and its owner's limits have room for them.
func (d *Deliveries) move(ctx context.Context, delivery *files.Delivery, to recipient, dir *files.JobDir, onMove func(*files.Delivery)) error {
	entry, _ := d.moving.LoadOrStore(to.owner.GetName(), new(sync.Mutex))
	moving := entry.(*sync.Mutex)
	moving.Lock()
	defer moving.Unlock()

	growth, err := delivery.Growth(ctx, dir)
	if err != nil {
		return err
	}
	if growth > 0 {
		if err := to.checkDiskLimit(ctx, growth); err != nil {
			return err
		}
		if err := d.checkTotalDisk(ctx, to, growth); err != nil {
			return err
		}
	}
	if to.attempt.State() != worker.Started {
		return errEndedInCopy
	}
	onMove(delivery)
	return delivery.MoveTo(ctx, dir)
}

// checkDiskLimit measures the job's directory anew, since the worker does not while a job is idle.
func (r recipient) checkDiskLimit(ctx context.Context, growth int64) error {
	limit := r.request.GetLimits().GetDiskBytes()
	if limit == 0 {
		return nil
	}
	used, err := files.SpaceOf(ctx, r.attempt.Dir())
	if err != nil {
		return err
	}
	if used+growth > limit {
		return fmt.Errorf("%w: the files would take the job past its disk limit of %s (--disk), so none was copied", files.ErrLimit, units.BytesSize(float64(limit)))
	}
	return nil
}

// checkTotalDisk likewise measures each job that the owner has running here.
func (d *Deliveries) checkTotalDisk(ctx context.Context, to recipient, growth int64) error {
	total := to.owner.GetPolicy().GetTotalDiskBytes()
	if total == 0 {
		return nil
	}
	kept, keptErr := d.Disks.Kept(to.owner.GetName())
	elsewhere, elsewhereErr := d.Disks.RunningElsewhere(to.owner.GetName())
	if err := errors.Join(keptErr, elsewhereErr); err != nil {
		return err
	}
	used := kept + elsewhere
	for _, attempt := range d.Control.Worker.Running() {
		if attempt.Group() != to.attempt.Group() {
			continue
		}
		inDir, err := files.SpaceOf(ctx, attempt.Dir())
		if err != nil && !errors.Is(err, files.ErrNoFile) { // a job may have been removed meanwhile
			return err
		}
		used += max(inDir, attempt.Status().DiskBytes) + attempt.StoredOutput()
	}
	if used+growth > total {
		return fmt.Errorf("%w: the files would take the jobs of %s past their total_disk of %s, so none was copied; jobc rm makes room",
			files.ErrLimit, to.owner.GetName(), units.BytesSize(float64(total)))
	}
	return nil
}
