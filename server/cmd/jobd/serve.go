package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/certs"
	"github.com/jobd/jobd/server/internal/api"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/scheduler"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// lastWords is how long followers get, at a shutdown, to read their jobs' endings.
const lastWords = 2 * time.Second

type serveCommand struct {
	config.Settings `embed:""`
}

func (serveCommand) Help() string {
	return "The first start makes certificates and prints how to connect.\n\nExample:\n\n  sudo jobd serve --host 0.0.0.0 --memory-max-mb 2048"
}

// daemon is a running server.
type daemon struct {
	*config.Config
	log        *slog.Logger
	firstStart bool
	listener   net.Listener
	tls        *tls.Config
	store      *store.Store
	worker     *worker.Worker
	defaults   *api.Defaults
	scheduler  *scheduler.Scheduler
}

func (serveCommand) Run(source config.Source) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)                         // a second signal ends jobd at once; the next start adopts what is left
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed stdout must not end it

	d := &daemon{}
	if d.Config, err = source.Load(); err != nil {
		return err
	}
	d.log = newLogger(d.Debug)
	lock, err := lockState(d.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := d.listen(ctx); err != nil {
		return err
	}
	defer d.listener.Close()
	if d.store, err = store.Open(context.WithoutCancel(ctx), filepath.Join(d.StateDir, "jobd.db")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.store.Close()) }()
	if d.worker, err = worker.New(worker.Config{Dir: filepath.Join(d.StateDir, "worker"), CgroupParent: d.CgroupParent, Hidden: []string{d.StateDir}, Logger: d.log}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.worker.Close()) }()
	if err := d.schedule(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	defer d.scheduler.Close()
	return d.serve(ctx)
}

func newLogger(debug bool) *slog.Logger {
	level := slog.LevelInfo
	if debug {
		level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}

// lockState makes the state directory this process's alone, until the file is closed.
func lockState(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	// Unlike a flock, this lock is not shared with a child that is forked just as jobd dies.
	if err := unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("another jobd is using %s; stop it, or give another --state-dir", dir)
	}
	return lock, nil
}

func (d *daemon) listen(ctx context.Context) (err error) {
	d.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(d.Host, strconv.Itoa(int(d.Port))))
	if err != nil {
		return fmt.Errorf("%w; --host and --port choose another address", err)
	}
	files := certs.Files{CA: d.CACert, Cert: d.ServerCert, Key: d.ServerKey}
	if own := pki.In(d.StateDir); d.ServerCert == "" {
		if d.firstStart, err = own.Ensure(d.Host); err != nil {
			return err
		}
		if err := own.SetAddress(d.listener.Addr().String()); err != nil {
			d.log.Warn("cannot note the address for local clients", "error", err)
		}
		files = own.ServerFiles()
	}
	bundle, err := files.Load()
	if err == nil {
		d.tls, err = bundle.ServerConfig()
	}
	return err
}

func (d *daemon) schedule(ctx context.Context) (err error) {
	if d.defaults, err = api.NewDefaults(d.worker, d.Limits(), d.RunAs); err != nil {
		return err
	}
	for _, warning := range d.defaults.Warnings {
		d.log.Warn(warning)
	}
	settings := scheduler.Config{Store: d.store, Worker: d.worker, Slots: d.Pools.Default.Slots, Logger: d.log}
	if d.Echo {
		settings.Echo = os.Stdout
	}
	d.scheduler, err = scheduler.New(ctx, settings)
	return err
}

// serve answers requests until ctx ends, and then shuts down.
func (d *daemon) serve(ctx context.Context) error {
	requests, endRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endRequests(api.ErrShuttingDown)
	server := &http.Server{
		Handler:     api.New(api.Config{Store: d.store, Scheduler: d.scheduler, Defaults: d.defaults, Version: version(), Logger: d.log}),
		TLSConfig:   d.tls,
		BaseContext: func(net.Listener) context.Context { return requests },
		ErrorLog:    slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),

		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(d.listener, "", "") }()
	if d.firstStart {
		printWelcome(os.Stdout, d.StateDir, d.listener.Addr().String())
	}
	d.log.Info("listening", "address", d.listener.Addr().String(), "state_dir", d.StateDir, "cgroups", d.defaults.Host.Cgroups)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	d.log.Info("shutting down", "jobs", d.OnShutdown)
	d.scheduler.Drain()
	if d.OnShutdown == "keep" {
		endRequests(api.ErrShuttingDown)
	} else if err := d.worker.Shutdown(requests); err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	_ = server.Shutdown(patience) // whoever is left is cut off, and may reconnect later
	return nil
}
