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
	"time"

	"github.com/jobd/jobd/server/internal/policy"
)

const (
	// pollPeriod is how often files are compared. Unlike inotify, that sees through the swapped
	// links of Kubernetes and certbot, and works on network filesystems.
	pollPeriod = 500 * time.Millisecond
	// expiryNotice is how long before its end the server's certificate is warned of, once a day.
	expiryNotice = 30 * 24 * time.Hour
)

// watched is a set of files that are loaded together.
type watched struct {
	name         string
	paths        []string
	reload       func(confirmed bool) error // confirmed is set for a SIGHUP
	loaded, seen string                     // digests
	seenAt       time.Time                  // when seen last changed
}

// watch must be called before the files are first loaded.
func watch(name string, reload func(confirmed bool) error, paths ...string) *watched {
	w := &watched{name: name, paths: paths, reload: reload}
	w.loaded = w.digest()
	return w
}

func (w *watched) digest() (all string) {
	for _, path := range w.paths {
		data, err := os.ReadFile(path)
		all += fmt.Sprint(sha256.Sum256(data), err)
		if info, err := os.Stat(path); err == nil { // a chmod may be what mends it
			all += info.Mode().String()
		}
	}
	return all
}

// changed waits for two looks to agree, so that a file is not taken half written, nor a key without
// its certificate. It waits much longer while a file is empty or missing, as it is while some editors save it:
// the defaults that a blank config stands for may delete what the real one keeps.
func (w *watched) changed() bool {
	before := w.seen
	w.seen = w.digest()
	if w.seen != before {
		w.seenAt = time.Now()
		return false
	}
	if w.seen == w.loaded {
		return false
	}
	return time.Since(w.seenAt) >= policy.SettleTime || !slices.ContainsFunc(w.paths, isBlank)
}

func isBlank(path string) bool {
	text, err := os.ReadFile(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(text)) == 0
}

// keepLoaded reloads files when they change and at each hangup, until ctx ends.
func (d *daemon) keepLoaded(ctx context.Context, hangups <-chan os.Signal) {
	d.warnOfCertificate()
	for polls, days := time.Tick(pollPeriod), time.Tick(24*time.Hour); ; {
		forced := false
		select {
		case <-polls:
		case <-hangups:
			forced = true
		case <-days:
			d.warnOfCertificate()
		case <-ctx.Done():
			return
		}
		for _, w := range d.watched {
			if !w.changed() && !forced {
				continue
			}
			d.reload(w, forced)
		}
	}
}

func (d *daemon) reload(w *watched, confirmed bool) {
	w.loaded = w.seen
	if err := w.reload(confirmed); err != nil {
		d.log.Error("cannot reload the "+w.name+", so the old stays in force", "error", err)
		return
	}
	d.log.Info("reloaded the " + w.name)
}

func (d *daemon) reloadCertificates(bool) error {
	if err := checkSecrets(d.Config); err != nil {
		return err
	}
	return d.trust.Reload()
}

func (d *daemon) reloadConfig(confirmed bool) error {
	c, err := d.source.Load()
	if err != nil {
		return err
	}
	if err := checkSecrets(c); err != nil {
		return err
	}
	keys := c.NeedRestart(d.Config)
	c.Database, c.NoWorker = d.Database, d.NoWorker // which the policy goes by
	next, err := policy.New(c, d.worker, d.runtimes, d.store)
	if err != nil {
		return err
	}
	if len(keys) > 0 {
		d.log.Warn("some changed settings take effect only at the next start", "keys", keys)
	}
	if !confirmed {
		next.ChangedAt = time.Now()
	}
	d.runtimes.Use(c)
	d.use(next)
	d.scheduler.Reconfigure()
	return nil
}

func (d *daemon) use(p *policy.Policy) {
	for _, doubt := range p.ConfigDoubts() {
		d.log.Warn("an entry will not work as written", "problem", doubt)
	}
	users, _ := p.List() // the store's trouble shows elsewhere
	for _, user := range users {
		if user.GetProblem() != "" {
			d.log.Warn("a stored entry is not in force", "user", user.GetName(), "problem", user.GetProblem())
		}
	}
	d.policy.Store(p)
}

func (d *daemon) warnOfCertificate() {
	if end := d.trust.Certificate().NotAfter; time.Until(end) < expiryNotice {
		d.log.Warn("the server's certificate expires soon; for jobd's own, run jobd certs renew --server", "at", end)
	}
}
