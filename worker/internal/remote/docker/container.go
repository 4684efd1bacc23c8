package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/remote"
)

// handle is the job's container on its engine.
type handle struct {
	*link
	spec *spec

	name      string // empty until the container may exist
	id        string
	startedAt string // as the engine reported it, to notice a second start
}

var errGone = errors.New("its container was removed by someone else")

// create makes the container. If an earlier try has made it, this finds it by its name.
func (h *handle) create(ctx context.Context, config *container.Config, host *container.HostConfig) error {
	h.name = "jobd-" + h.spec.Name + "-" + strings.ToLower(rand.Text()[:10])
	var warnings []string
	return h.do(ctx, func() error {
		// A call that a stop had cut short could still make it, after its removal.
		created, err := h.api.ContainerCreate(context.WithoutCancel(ctx), client.ContainerCreateOptions{
			Name:       h.name,
			Config:     config,
			HostConfig: host,
		})
		warnings = append(warnings, created.Warnings...)
		if err != nil && !errdefs.IsConflict(err) {
			return err
		}
		made, err := h.api.ContainerInspect(ctx, h.name, client.ContainerInspectOptions{})
		if errdefs.IsNotFound(err) { // the earlier try is still at it
			return remote.Broken(err)
		}
		if err != nil {
			return err
		}
		h.id = made.Container.ID
		if !keepsLimits(made.Container.HostConfig, host) {
			return fmt.Errorf("the engine dropped one of its limits: %s", strings.Join(warnings, " "))
		}
		return nil
	})
}

// keepsLimits reports whether the engine made the container with the limits that were asked for.
func keepsLimits(got, want *container.HostConfig) bool {
	if got == nil {
		return false
	}
	sameSwap := want.MemorySwap == 0 || got.MemorySwap == want.MemorySwap
	samePids := want.PidsLimit == nil || (got.PidsLimit != nil && *got.PidsLimit == *want.PidsLimit)
	return got.NanoCPUs == want.NanoCPUs && got.Memory == want.Memory && sameSwap && samePids
}

// start starts the container at most once. It looks before each try, since the engine would run a container that has
// ended again.
func (h *handle) start(ctx context.Context) error {
	var refusal error
	return h.do(ctx, func() error {
		state, err := h.state(ctx)
		if err == nil && state.Status == container.StateCreated && refusal == nil {
			_, err = h.api.ContainerStart(ctx, h.id, client.ContainerStartOptions{})
			if broken(err) {
				return err
			}
			refusal = err
			state, err = h.state(ctx)
		}
		if err != nil {
			return err
		}
		h.startedAt = state.StartedAt
		if state.Status == container.StateCreated && refusal != nil {
			return h.spec.startFailure(refusal)
		}
		return refusal
	})
}

// remove kills and deletes the container, if it may exist and the engine can be reached.
func (h *handle) remove() {
	if h.name == "" {
		return
	}
	h.cut() // an attachment that is not read would hold the container
	timeout := h.spec.LostAfter
	if h.retrier.Exhausted() {
		timeout = h.silence
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_ = h.do(ctx, func() error {
		_, err := h.api.ContainerRemove(ctx, h.name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		return err
	})
}

func (h *handle) state(ctx context.Context) (*container.State, error) {
	found, err := h.api.ContainerInspect(ctx, h.id, client.ContainerInspectOptions{})
	if errdefs.IsNotFound(err) {
		return nil, errGone
	}
	if err != nil {
		return nil, err
	}
	state := found.Container.State
	if state == nil || state.Dead || state.Status == container.StateRemoving {
		return nil, errGone
	}
	return state, nil
}

func (h *handle) running(ctx context.Context) (running bool, _ error) {
	err := h.do(ctx, func() error {
		state, err := h.state(ctx)
		running = err == nil && state.Running
		return err
	})
	return running, err
}

func (h *handle) signal(ctx context.Context, name string) error {
	return h.do(ctx, func() error {
		_, refusal := h.api.ContainerKill(ctx, h.id, client.ContainerKillOptions{Signal: name})
		if refusal == nil || broken(refusal) {
			return refusal
		}
		state, err := h.state(ctx)
		if err != nil || !state.Running {
			return err
		}
		return refusal
	})
}

// find returns the container's event of one kind, or nil.
func (h *handle) find(past []events.Message, action events.Action) *events.Message {
	for _, event := range past {
		if event.Actor.ID == h.id && event.Action == action {
			return &event
		}
	}
	return nil
}
