package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

// Bridge connects attempts' network namespaces to the outside. Package cni has one. Its methods are
// called from many goroutines.
type Bridge interface {
	// Check says why Attach would fail on this host, if that can be told quickly.
	Check() error
	// Attach connects the network namespace at a path. Detach follows even if it fails.
	Attach(ctx context.Context, id ID, namespace string) (Attachment, error)
	// Detach undoes all that Attach did, even in an earlier process that died halfway. The namespace
	// may be gone. An id that is not attached is no error.
	Detach(ctx context.Context, id ID) error
	// Attached lists the ids that Detach has yet to succeed for.
	Attached() ([]ID, error)
}

// Attachment is what a [Bridge] has given an attempt.
type Attachment struct {
	Addresses []netip.Addr
	// Resolver is the text of its /etc/resolv.conf.
	Resolver string
}

// bridgeWait bounds one call of the bridge's.
const bridgeWait = time.Minute

func (w *Worker) checkBridge() error {
	if w.bridge == nil {
		return errors.New("the worker has no bridge")
	}
	if os.Geteuid() != 0 {
		return errors.New("it needs root")
	}
	return w.bridge.Check()
}

// attach connects the network namespace that the attempt's shim was born in.
func (a *Attempt) attach(launch *control.Launch) error {
	ctx, cancel := context.WithTimeout(context.Background(), bridgeWait)
	defer cancel()
	attachment, err := a.worker.bridge.Attach(ctx, a.id, fmt.Sprintf("/proc/%d/ns/net", a.shim.Pid))
	if err != nil {
		return fmt.Errorf("%w a bridged network: %w", ErrUnsupported, err)
	}
	for _, address := range attachment.Addresses {
		launch.Addresses = append(launch.Addresses, address.String())
	}
	launch.Job().Resolver = attachment.Resolver
	return nil
}

func (w *Worker) detach(id ID) error {
	if w.bridge == nil {
		return errors.New("it had a bridged network, and this worker has no bridge")
	}
	ctx, cancel := context.WithTimeout(context.Background(), bridgeWait)
	defer cancel()
	return w.bridge.Detach(ctx, id)
}

// sweepBridge detaches the attempts whose manifests a power cut took.
func (w *Worker) sweepBridge() {
	if w.bridge == nil {
		return
	}
	ids, err := w.bridge.Attached()
	for _, id := range ids {
		if _, missing := os.Stat(w.livePath(id)); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, w.detach(id))
		}
	}
	if err != nil {
		w.log.Error("cannot take down the networks of attempts that have ended", "error", err)
	}
}
