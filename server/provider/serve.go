package provider

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	providerv1 "github.com/jobd/jobd/gen/provider/v1"
)

// Serve answers jobd's calls with group, and never returns: the process ends after Shutdown, or when
// jobd does. It ignores SIGINT, and needs stdin for itself.
//
// Each call's context ends a little before jobd stops waiting. A plugin that has not answered by then
// is killed.
func Serve(group InstanceGroup) {
	if os.Getenv(handshake.MagicCookieKey) != handshake.MagicCookieValue {
		fmt.Fprintf(os.Stderr, "%s is a provider plugin, which jobd starts by itself. To use it, put this in jobd's config:\n\n"+
			"[pools.NAME.fleet]\nplugin = %q\n", filepath.Base(os.Args[0]), self())
		os.Exit(2)
	}
	go exitWithHost()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{pluginName: &binding{server: &server{group: group, stderr: os.Stderr}}},
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error, DisableTime: true}),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.UnaryInterceptor(answerInTime))...)
		},
	})
	os.Exit(1)
}

func self() string {
	path, _ := os.Executable()
	return cmp.Or(path, os.Args[0])
}

// exitWithHost waits for the end of stdin, a pipe that only jobd holds.
func exitWithHost() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	// jobd removes the socket once it has connected, but may not have come so far.
	if dir := os.Getenv(plugin.EnvUnixSocketDir); dir != "" {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() == os.ModeSocket {
				_ = os.Remove(filepath.Join(dir, entry.Name()))
			}
		}
		_ = os.Remove(dir)
	}
	os.Exit(0)
}

// answerInTime brings the deadline forward, so that a slow provider is not taken for a hung plugin.
func answerInTime(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/4, 2*time.Second)))
		defer cancel()
	}
	return handle(ctx, request)
}

// server is the plugin's end of the connection.
type server struct {
	providerv1.UnimplementedInstanceGroupServiceServer
	group   InstanceGroup
	stderr  *os.File
	restore sync.Once
}

func (s *server) Init(ctx context.Context, r *providerv1.InitRequest) (*providerv1.InitResponse, error) {
	// go-plugin has diverted it through the connection, where a crash would lose the last words.
	s.restore.Do(func() { os.Stderr = s.stderr })
	log := slog.New(slog.NewJSONHandler(s.stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	info, err := s.group.Init(ctx, Settings{Pool: r.Pool, Config: r.Config, StateDir: string(r.StateDir), Logger: log})
	return &providerv1.InitResponse{
		Name:    valid(info.Name),
		Version: valid(cmp.Or(info.Version, buildVersion())),
		MaxSize: int64(info.MaxSize),
		Reused:  info.Reused,
	}, toStatus(err)
}

func (s *server) Update(ctx context.Context, _ *providerv1.UpdateRequest) (*providerv1.UpdateResponse, error) {
	group, err := s.group.Update(ctx)
	return encodeGroup(group), toStatus(err)
}

func (s *server) Increase(ctx context.Context, r *providerv1.IncreaseRequest) (*providerv1.IncreaseResponse, error) {
	accepted, err := s.group.Increase(ctx, int(r.Count))
	return &providerv1.IncreaseResponse{Accepted: int64(accepted), Error: encodeError(err)}, nil
}

func (s *server) Decrease(ctx context.Context, r *providerv1.DecreaseRequest) (*providerv1.DecreaseResponse, error) {
	accepted, err := s.group.Decrease(ctx, convert[string](r.Ids))
	return &providerv1.DecreaseResponse{Accepted: convert[[]byte](accepted), Error: encodeError(err)}, nil
}

func (s *server) ConnectInfo(ctx context.Context, r *providerv1.ConnectInfoRequest) (*providerv1.ConnectInfoResponse, error) {
	info, err := s.group.ConnectInfo(ctx, string(r.Id))
	return encodeConnectInfo(info), toStatus(err)
}

func (s *server) Shutdown(ctx context.Context, _ *providerv1.ShutdownRequest) (*providerv1.ShutdownResponse, error) {
	return &providerv1.ShutdownResponse{}, toStatus(s.group.Shutdown(ctx))
}

// toStatus gives all errors one code: those of a cloud's own gRPC must not pass for this connection's.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Unknown, *encodeError(err))
}
