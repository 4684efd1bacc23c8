package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jobd/jobd/server/internal/policy"
)

const (
	// pollPeriod is how often files are compared. Unlike inotify, that sees through the swapped links of Kubernetes and
	// certbot, and works on network filesystems.
	pollPeriod = 500 * time.Millisecond
	// expiryNotice is how long before its end the server's certificate is warned of, once a day.
	expiryNotice = 30 * 24 * time.Hour
)

// watchedFiles is some files that are loaded together.
type watchedFiles struct {
	paths []string
	// loaded and seen are digests: of what is in force, and of the last look.
	loaded string
	seen   string
	// seenSince is when seen last changed.
	seenSince time.Time
}

// watchFiles must be called before the files are first loaded.
func watchFiles(paths ...string) *watchedFiles {
	w := &watchedFiles{paths: paths}
	w.loaded = w.digest()
	return w
}

func (w *watchedFiles) digest() string {
	var all strings.Builder
	for _, path := range w.paths {
		data, err := os.ReadFile(path)
		fmt.Fprint(&all, sha256.Sum256(data), err)
		if info, err := os.Stat(path); err == nil { // a chmod may be what mends the file
			all.WriteString(info.Mode().String())
		}
	}
	return all.String()
}

// changed waits for two looks to agree, so that a file is not taken half written, nor a key without its certificate.
// It waits much longer while a file is empty or missing, as it is while some editors save it: the defaults that a blank
// config stands for may delete what the real one keeps.
func (w *watchedFiles) changed() bool {
	before := w.seen
	w.seen = w.digest()
	if w.seen != before {
		w.seenSince = time.Now()
		return false
	}
	if w.seen == w.loaded {
		return false
	}
	return time.Since(w.seenSince) >= policy.GracePeriod || !slices.ContainsFunc(w.paths, isBlank)
}

func isBlank(path string) bool {
	text, err := os.ReadFile(path)
	return errors.Is(err, fs.ErrNotExist) || (err == nil && len(bytes.TrimSpace(text)) == 0)
}

// reloader keeps a server's config and certificates as their files have them.
type reloader struct {
	daemon   *daemon
	services *services
}

func newReloader(d *daemon, s *services) reloader { return reloader{daemon: d, services: s} }

// run reloads files when they change, and all of them at each hangup, until ctx ends.
func (r reloader) run(ctx context.Context, hangups <-chan os.Signal) {
	r.warnOfExpiry()
	polls := time.Tick(pollPeriod)
	days := time.Tick(24 * time.Hour)
	for {
		select {
		case <-polls:
			r.reloadAll(false)
		case <-hangups:
			r.reloadAll(true)
		case <-days:
			r.warnOfExpiry()
		case <-ctx.Done():
			return
		}
	}
}

// reloadAll takes confirmed for a SIGHUP, by which an admin says that the files are as they should be.
func (r reloader) reloadAll(confirmed bool) {
	r.reload("config", r.daemon.configFile, confirmed, func() error { return r.loadConfig(confirmed) })
	r.reload("certificates", r.daemon.certificateFiles, confirmed, r.loadCertificates)
}

func (r reloader) reload(name string, watched *watchedFiles, always bool, load func() error) {
	if !watched.changed() && !always {
		return
	}
	watched.loaded = watched.seen
	if err := load(); err != nil {
		r.daemon.log.Error("cannot reload the "+name+", so the old stays in force", "error", err)
		return
	}
	r.daemon.log.Info("reloaded the " + name)
}

func (r reloader) loadCertificates() error {
	if err := checkSecrets(r.daemon.settings); err != nil {
		return err
	}
	return r.daemon.trust.Reload()
}

// loadConfig reads the settings again, and puts them in force. Unless an admin has confirmed them, they begin a grace
// period.
func (r reloader) loadConfig(confirmed bool) error {
	d := r.daemon
	c, err := d.source.Load()
	if err != nil {
		return err
	}
	if err := checkSecrets(c); err != nil {
		return err
	}
	needRestart := c.NeedRestart(d.settings)
	// The policy goes by these, so they must stay as the server runs.
	c.Database = d.settings.Database
	c.NoWorker = d.settings.NoWorker
	c.NodeName = d.settings.NodeName
	c.Personal = d.settings.Personal
	c.ServerCert = d.settings.ServerCert
	next, err := policy.New(c, d.worker, d.runtimes, d.store)
	if err != nil {
		return err
	}
	if len(needRestart) > 0 {
		d.log.Warn("some changed settings take effect only at the next start", "keys", needRestart)
	}
	if !confirmed {
		next.ChangedAt = time.Now()
	}
	d.runtimes.Use(c)
	d.usePolicy(next)
	r.services.reconfigure()
	r.services.api.Courier.Reconfigure()
	return nil
}

func (r reloader) warnOfExpiry() {
	end := r.daemon.trust.Certificate().NotAfter
	if time.Until(end) < expiryNotice && r.daemon.listener != nil {
		r.daemon.log.Warn("the server's certificate expires soon; for jobd's own, run jobd certs renew --server", "at", end)
	}
}
