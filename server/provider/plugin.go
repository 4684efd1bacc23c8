package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"google.golang.org/grpc"

	providerv1 "github.com/jobd/jobd/gen/provider/v1"
)

// Plugin returns the group that the program at path serves. It is safe for concurrent use.
//
// Init starts the program, and Shutdown ends it: without warning, if the context has ended already. If it
// dies in between, or its Init failed, the next call starts it again and repeats Init. A call that was cut
// short is an error, may have had its effect, and is not repeated. A program that lets a call's deadline
// pass is killed. What it logs or writes to stderr goes to [Settings.Logger].
//
// Ids arrive byte for byte. All other text but credentials is made valid UTF-8.
func Plugin(path string) InstanceGroup {
	return &host{path: path, turn: make(chan struct{}, 1)}
}

var errNotInUse = errors.New("the plugin was called before Init or after Shutdown")

// host is jobd's end of a plugin.
type host struct {
	path string
	turn chan struct{} // is full while a call looks for a live process, or starts one

	mu       sync.Mutex // guards the rest
	settings *Settings  // nil unless it is in use
	latest   *process
}

func (h *host) Init(ctx context.Context, s Settings) (Info, error) {
	s.Logger = cmp.Or(s.Logger, slog.New(slog.DiscardHandler))
	h.mu.Lock()
	old := h.latest
	h.settings = &s
	h.latest = nil
	h.mu.Unlock()
	if old != nil {
		old.stop()
	}
	p, err := h.process(ctx)
	if err != nil {
		return Info{}, err
	}
	return p.info, nil
}

// process returns one that is past its Init.
func (h *host) process(ctx context.Context) (*process, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the plugin to start: %w", ctx.Err())
	}
	h.mu.Lock()
	s := h.settings
	old := h.latest
	if s == nil {
		h.mu.Unlock()
		return nil, errNotInUse
	}
	if old != nil && old.alive() {
		h.mu.Unlock()
		return old, nil
	}
	p := newProcess(h.path, s.Logger)
	h.latest = p
	h.mu.Unlock()

	if old != nil {
		old.stop()
		s.Logger.Warn("restarting the plugin", "plugin", h.path, "ended", old.ending())
	}
	if err := p.start(ctx, s); err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

// method is one of the service's.
type method[Request, Response any] func(client, context.Context, Request, ...grpc.CallOption) (Response, error)

type client = providerv1.InstanceGroupServiceClient

func call[Request, Response any](ctx context.Context, h *host, m method[Request, Response], request Request) (Response, error) {
	p, err := h.process(ctx)
	if err != nil {
		var none Response
		return none, err
	}
	response, err := m(p.client, ctx, request)
	return response, p.explain(ctx, err)
}

func (h *host) Update(ctx context.Context) (Group, error) {
	r, err := call(ctx, h, client.Update, &providerv1.UpdateRequest{})
	if err != nil {
		return Group{}, err
	}
	return decodeGroup(r)
}

func (h *host) Increase(ctx context.Context, n int) (int, error) {
	r, err := call(ctx, h, client.Increase, &providerv1.IncreaseRequest{Count: int64(n)})
	if err != nil {
		return 0, err
	}
	return int(r.Accepted), decodeError(r.Error)
}

func (h *host) Decrease(ctx context.Context, ids []string) ([]string, error) {
	r, err := call(ctx, h, client.Decrease, &providerv1.DecreaseRequest{Ids: convert[[]byte](ids)})
	if err != nil {
		return nil, err
	}
	return convert[string](r.Accepted), decodeError(r.Error)
}

func (h *host) ConnectInfo(ctx context.Context, id string) (ConnectInfo, error) {
	r, err := call(ctx, h, client.ConnectInfo, &providerv1.ConnectInfoRequest{Id: []byte(id)})
	if err != nil {
		return ConnectInfo{}, err
	}
	return decodeConnectInfo(r), nil
}

func (h *host) Shutdown(ctx context.Context) error {
	h.mu.Lock()
	p := h.latest
	h.settings = nil
	h.latest = nil
	h.mu.Unlock()
	if p == nil {
		return nil
	}
	defer p.stop()
	if !p.alive() {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := p.client.Shutdown(ctx, &providerv1.ShutdownRequest{})
	return p.explain(ctx, err)
}
