package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/certs"
	"github.com/jobd/jobd/server/internal/api"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/internal/scheduler"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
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
	*config.Config // as it was at the start
	source         config.Source
	watched        []*watched
	policy         atomic.Pointer[policy.Policy]
	log            *slog.Logger
	firstStart     bool
	listener       net.Listener
	trust          *pki.Trust
	store          *store.Store
	node           *scheduler.NodeConfig // nil unless it is in a cluster
	files          *files.Store
	worker         *worker.Worker
	images         *image.Store
	runtimes       *runtimes.Monitor
	audit          audit.Log
	metrics        *metrics.Metrics
	scheduler      *scheduler.Scheduler
}

func (serveCommand) Run(source config.Source) (err error) {
	ctx, stop := untilSignalled()
	defer stop()
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed stdout must not end it

	// A large heap, as with thousands of followers, may grow by only half before it is collected. The
	// slice, which untouched takes no memory, keeps a small one from being collected many times a second.
	debug.SetGCPercent(50)
	defer runtime.KeepAlive(make([]byte, 24<<20))

	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, unix.SIGHUP)

	d := &daemon{source: source, metrics: metrics.New()}
	d.watched = append(d.watched, watch("config", d.reloadConfig, source.File()))
	if d.Config, err = source.Load(); err != nil {
		return err
	}
	if err := checkSecrets(d.Config); err != nil {
		return err
	}
	d.log = newLogger(d.Debug)
	d.audit = audit.New(d.StateDir, d.log)
	lock, err := lockState(d.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := d.openStore(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.store.Close()) }()
	if d.node != nil {
		if err := d.prepareNode(ctx); err != nil {
			return err
		}
	}
	if err := d.pauseIfRestored(); err != nil {
		return err
	}
	if err := d.listen(ctx); err != nil {
		return err
	}
	defer d.listener.Close()
	if d.files, err = files.Open(d.StateDir); err != nil {
		return err
	}
	if !d.NoWorker {
		if d.worker, err = d.openWorker(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, d.worker.Close()) }()
		if d.images, err = openImages(d.Config, d.StateDir, d.log); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, d.images.Close()) }()
	}
	if err := d.schedule(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	defer d.scheduler.Close()
	var reloading sync.WaitGroup
	defer reloading.Wait()
	defer stop()
	reloading.Go(func() { d.keepLoaded(ctx, hangups) })
	if d.worker != nil {
		reloading.Go(func() { d.runtimes.Watch(ctx) })
	}
	if d.node != nil {
		reloading.Go(func() { d.keepSharingRevocations(ctx) })
	}
	return d.serve(ctx)
}

func (d *daemon) openWorker() (*worker.Worker, error) {
	bridge, err := newBridge(d.Config, d.StateDir)
	if err != nil {
		return nil, err
	}
	hidden := append(registryCredentials(), d.StateDir, serverFiles(d.Config).Key)
	if d.node != nil { // the file may hold the database's password
		if hidden = append(hidden, d.source.File()); d.node.Archive != nil && d.node.Archive.Dir != "" {
			hidden = append(hidden, d.node.Archive.Dir)
		}
	}
	for _, pool := range d.Pools {
		if pool.Remote != nil { // a plugin's table may hold a secret too
			hidden = append(append(hidden, d.source.File()), pool.Remote.Secrets()...)
		}
	}
	slices.Sort(hidden)
	return worker.New(worker.Config{
		Dir: filepath.Join(d.StateDir, "worker"), CgroupParent: d.CgroupParent, Totals: d.Totals(), NoTracing: d.NoTrace, Spares: true,
		Hidden: slices.Compact(hidden), Bridge: bridge, Logger: d.log,
	})
}

func databasePath(stateDir string) string { return filepath.Join(stateDir, "jobd.db") }

func serverFiles(c *config.Config) certs.Files {
	if c.ServerCert == "" {
		return pki.In(c.StateDir).ServerFiles()
	}
	return certs.Files{CA: c.CACert, Cert: c.ServerCert, Key: c.ServerKey}
}

func newLogger(verbose bool) *slog.Logger {
	level := slog.LevelInfo
	if verbose {
		level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}

func lockPath(stateDir string) string { return filepath.Join(stateDir, "lock") }

// lockState makes the state directory this process's alone, until the file is closed.
func lockState(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(lockPath(dir), os.O_CREATE|os.O_RDWR, 0o600)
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
	own, served := pki.In(d.StateDir), serverFiles(d.Config)
	if d.ServerCert == "" {
		if d.firstStart, err = own.Ensure(d.Host); err == nil && d.node != nil {
			err = own.EnsureNode()
		}
		if err != nil {
			return err
		}
		if err := own.SetAddress(d.listener.Addr().String()); err != nil {
			d.log.Warn("cannot note the address for local clients", "error", err)
		}
	}
	d.watched = append(d.watched, watch("certificates", d.reloadCertificates, served.CA, served.Cert, served.Key))
	if d.trust, err = pki.NewTrust(served, own); err != nil && d.ServerCert == "" {
		return fmt.Errorf("%w; jobd certs renew --server makes a new one", err)
	} else if err == nil && d.node != nil {
		return d.introduceNode()
	}
	return err
}

func (d *daemon) schedule(ctx context.Context) (err error) {
	d.runtimes = runtimes.New(d.Config, d.log)
	p, err := policy.New(d.Config, d.worker, d.runtimes, d.store)
	if err != nil {
		return err
	}
	for _, warning := range p.Warnings {
		d.log.Warn(warning)
	}
	if info, err := os.Stat(d.source.File()); err == nil {
		p.ChangedAt = info.ModTime()
	}
	d.use(p)
	settings := scheduler.Config{Store: d.store, Files: d.files, Worker: d.worker, Images: d.images, Policy: d.policy.Load, Audit: d.audit, Metrics: d.metrics, Logger: d.log, Node: d.node}
	if d.Echo {
		settings.Echo = os.Stdout
	}
	d.scheduler, err = scheduler.New(ctx, settings)
	if err != nil {
		return d.refusedName(err)
	}
	if warning, _ := d.scheduler.RestoreWarning(); warning != "" { // the store's trouble shows elsewhere
		d.log.Warn(warning)
	}
	return nil
}

// serve answers requests until ctx ends, and then shuts down.
func (d *daemon) serve(ctx context.Context) error {
	requests, endRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endRequests(api.ErrShuttingDown)
	server := api.NewServer(requests, api.Config{
		Scheduler: d.scheduler, Files: d.files, Policy: d.policy.Load, Trust: d.trust, Audit: d.audit, Metrics: d.metrics, Version: version(), Logger: d.log,
	})
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(d.listener, "", "") }()
	if d.firstStart {
		printWelcome(os.Stdout, d.StateDir, d.listener.Addr().String())
	}
	details := []any{"address", d.listener.Addr().String(), "state_dir", d.StateDir}
	if d.worker != nil {
		details = append(details, "cgroups", d.worker.Host().Cgroups)
	}
	if d.node != nil {
		details = append(details, "node", d.node.Name, "advertise", d.node.Address)
	}
	d.log.Info("listening", details...)
	if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
		d.log.Warn("cannot tell systemd that jobd is ready", "error", err)
	}
	select {
	case err := <-failed:
		return err
	case err := <-d.scheduler.Replaced():
		if d.scheduler.Drain(); d.worker != nil {
			return errors.Join(err, d.worker.Shutdown(requests))
		}
		return err
	case <-ctx.Done():
	}

	onShutdown := d.policy.Load().Config.OnShutdown
	if errors.Is(context.Cause(ctx), errRestarting) {
		onShutdown = "keep"
	}
	d.log.Info("shutting down", "jobs", onShutdown)
	d.scheduler.Drain()
	if onShutdown == "keep" || d.worker == nil {
		endRequests(api.ErrShuttingDown)
	} else if err := d.worker.Shutdown(requests); err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	_ = server.Shutdown(patience) // whoever is left is cut off, and may reconnect later
	return nil
}
