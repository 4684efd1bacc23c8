package provider

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	providerv1 "github.com/jobd/jobd/gen/provider/v1"
)

// process is one run of a plugin.
type process struct {
	child   *child
	plugin  *plugin.Client
	started chan struct{} // closed when start returns
	stop    func()        // kills it, and waits until nothing is left

	ready  atomic.Bool // from its Init until stop; the rest is set before
	conn   *grpc.ClientConn
	client client
	info   Info
}

// newProcess returns a run of the plugin at path, which has not been started yet.
func newProcess(path string, log *slog.Logger) *process {
	p := &process{child: newChild(path, log), started: make(chan struct{})}
	p.plugin = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{pluginName: &binding{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		RunnerFunc:       p.child.prepare,
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: socketParent()},
		GRPCDialOptions:  []grpc.DialOption{grpc.WithIdleTimeout(0)}, // there is no second connection
		SyncStderr:       &relay{log: log},
		Logger:           hclog.New(&hclog.LoggerOptions{Level: hclog.Off}),
	})
	p.stop = sync.OnceFunc(func() {
		p.child.kill()
		<-p.started
		p.ready.Store(false)
		p.plugin.Kill()
	})
	return p
}

// socketParent is where go-plugin makes a directory of mode 0700. It adds up to 38 bytes, of the 107 that a
// socket's path may have, and splits its handshake at bars.
func socketParent() string {
	dir := os.TempDir()
	if len(dir) <= 64 && filepath.IsAbs(dir) && !strings.ContainsAny(dir, "|\n") {
		return dir
	}
	return "/tmp"
}

// start must be called, once.
func (p *process) start(ctx context.Context, s *Settings) error {
	defer close(p.started)
	if err := p.connect(ctx); err != nil {
		return fmt.Errorf("starting the plugin %s: %w", p.child.path, err)
	}
	r, err := p.client.Init(ctx, &providerv1.InitRequest{
		Pool:     valid(s.Pool),
		Config:   s.Config,
		StateDir: []byte(s.StateDir),
	})
	if err != nil {
		return p.explain(ctx, err)
	}
	p.info = Info{Name: r.Name, Version: r.Version, MaxSize: int(r.MaxSize), Reused: r.Reused}
	p.ready.Store(true)
	return nil
}

// connect removes the socket afterwards, so that nobody else can connect, and no crash leaves it behind.
func (p *process) connect(ctx context.Context) error {
	defer p.child.removeSocket()
	defer context.AfterFunc(ctx, p.child.kill)()
	protocol, err := p.plugin.Client()
	switch {
	case err == nil:
		p.conn = protocol.(*plugin.GRPCClient).Conn
		p.client = providerv1.NewInstanceGroupServiceClient(p.conn)
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("it did not announce itself: %w", ctx.Err())
	case p.child.ID() != "" && strings.HasPrefix(err.Error(), "Unrecognized remote plugin message"):
		return fmt.Errorf("it did not announce itself (%s); is it a provider plugin for jobd?", p.ending())
	}
	return err
}

func (p *process) alive() bool {
	return p.ready.Load() && !p.child.doomed() && p.conn.GetState() == connectivity.Ready
}

// ending kills it, and tells how it ended.
func (p *process) ending() string {
	p.child.kill()
	if p.child.ID() == "" {
		return "it could not be started"
	}
	<-p.child.exited
	return p.child.cmd.ProcessState.String()
}

// explain turns the error of a call into one for people. It kills a process that is of no more use.
func (p *process) explain(ctx context.Context, err error) error {
	s := status.Convert(err)
	switch {
	case err == nil:
		return nil
	case s.Code() == codes.Unknown:
		return errors.New(s.Message())
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case s.Code() == codes.DeadlineExceeded || overdue(ctx):
		p.child.kill()
		return fmt.Errorf("the plugin did not answer in time, and was killed: %w", context.DeadlineExceeded)
	case s.Code() == codes.Unavailable || s.Code() == codes.Canceled:
		return fmt.Errorf("the plugin ended in the middle of a call (%s)", p.ending())
	default:
		return errors.New(s.Message())
	}
}

// overdue does not wait for the context's timer, which the plugin's may precede.
func overdue(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}
