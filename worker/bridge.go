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

// bridgeTimeout bounds one call to the bridge.
const bridgeTimeout = time.Minute

// bridgeClient calls the worker's [Bridge], which may be nil.
type bridgeClient struct{ bridge Bridge }

// check says why no attempt can have a bridged network.
func (c bridgeClient) check() error {
	if c.bridge == nil {
		return errors.New("the worker has no bridge")
	}
	if os.Geteuid() != 0 {
		return errNeedsRoot
	}
	return c.bridge.Check()
}

// attach connects the network namespace that an attempt's shim was born in, and adds the result to its launch.
func (c bridgeClient) attach(id ID, shimPID int, launch *control.Launch) error {
	ctx, cancel := context.WithTimeout(context.Background(), bridgeTimeout)
	defer cancel()
	attachment, err := c.bridge.Attach(ctx, id, fmt.Sprintf("/proc/%d/ns/net", shimPID))
	if err != nil {
		return &FeatureError{Feature: "a bridged network", Cause: err}
	}
	for _, address := range attachment.Addresses {
		launch.Addresses = append(launch.Addresses, address.String())
	}
	launch.Job().Resolver = attachment.Resolver
	return nil
}

func (c bridgeClient) detach(id ID) error {
	if c.bridge == nil {
		return errors.New("it had a bridged network, and this worker has no bridge")
	}
	ctx, cancel := context.WithTimeout(context.Background(), bridgeTimeout)
	defer cancel()
	return c.bridge.Detach(ctx, id)
}

// detachOrphans detaches the attempts that have no manifest any more, as after a power cut.
func (c bridgeClient) detachOrphans(dir stateDir) error {
	if c.bridge == nil {
		return nil
	}
	ids, err := c.bridge.Attached()
	for _, id := range ids {
		_, statErr := os.Stat(dir.manifest(id))
		if errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, c.detach(id))
		}
	}
	return err
}
