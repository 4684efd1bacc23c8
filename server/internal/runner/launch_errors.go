package runner

import (
	"errors"
	"slices"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/secrets"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
	"github.com/jobd/jobd/worker/nss"
)

// errInterrupted is the error of a launch that was given up. The job is queued again, unless it has been stopped.
var errInterrupted = errors.New("the launch was interrupted")

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// isOutage reports whether a launch failed on something that may work again soon.
func isOutage(err error) bool {
	return isAny(err, store.ErrUnavailable, archive.ErrUnavailable, cluster.ErrUnreachable, cluster.ErrBusy, files.ErrDiskFull, nss.ErrUnavailable)
}

// isMissingPart reports whether a launch failed for lack of the job's image, files, secrets or machine.
// The text of such an error is fit for the job's owner.
func isMissingPart(err error) bool {
	_, refusedByPeer := errors.AsType[*connect.Error](err)
	_, lacksMachine := errors.AsType[unreachableError](err)
	lacksImage := isAny(err, image.ErrNotFound, image.ErrInvalid, image.ErrDenied, image.ErrTooLarge, image.ErrUnavailable)
	lacksFiles := isAny(err, cluster.ErrRemoved, artifacts.ErrLost, artifacts.ErrNoArchive, files.ErrNoFile, files.ErrLimit, files.ErrInvalid)
	lacksSecret := isAny(err, secrets.ErrNotFound, secrets.ErrNoKey, secrets.ErrUnusable)
	return lacksImage || lacksFiles || lacksSecret || refusedByPeer || lacksMachine
}

// isDenial reports whether a launch failed on what the job's owner may do.
func isDenial(err error) bool { return isAny(err, policy.ErrDenied, worker.ErrNotAllowed) }

// isRefusal reports whether a launch failed on something that the config decides.
func isRefusal(err error) bool {
	return isDenial(err) || isAny(err, policy.ErrInvalid, worker.ErrInvalid, worker.ErrUnsupported)
}

// recordLaunchError queues the job again if the error may pass, and otherwise ends the attempt.
func (r recorder) recordLaunchError(err error) {
	failed := worker.Status{State: worker.Failed, Reason: worker.StartFailed, Message: err.Error(), EndedAt: time.Now()}
	switch {
	case errors.Is(err, errStopped):
		r.record(worker.Status{
			State:   worker.Stopped,
			Reason:  worker.Cancelled,
			Message: err.Error(),
			EndedAt: time.Now(),
		}, nil)
	case errors.Is(err, errInterrupted):
		r.postpone("", 0)
	case isOutage(err):
		r.postpone(err.Error(), retryDelay)
	case isMissingPart(err):
		r.record(failed, nil)
	case isAny(err, unix.ENOSPC, unix.EDQUOT):
		r.postpone(store.ErrFull.Error(), retryDelay)
	case isRefusal(err) && r.configInGrace():
		r.postponeForGrace(err.Error())
	case isDenial(err):
		failed.StartFailure = worker.ProgramNotAllowed
		r.record(failed, nil)
	case isRefusal(err):
		r.record(failed, nil)
	default:
		r.config.Logger.Error("cannot launch a job", "job", r.job.ID, "error", err)
		failed.Message = "the server could not launch it; the server's log says why"
		r.record(failed, nil)
	}
}
