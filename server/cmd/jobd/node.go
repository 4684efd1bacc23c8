package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jobd/jobd/certs"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
)

const (
	// archiveStartTimeout is how long a start waits for the archive.
	archiveStartTimeout = 10 * time.Second
	// revocationPeriod is how often a node exchanges revocations with the database.
	revocationPeriod = time.Second
)

// node is what a server needs in order to be one of a cluster's.
type node struct {
	settings *config.Config
	store    *store.Store
	database *store.Postgres
	archive  *archive.Archive // or nil
	secret   string
	// identity is that of the state directory. It is empty on a node that only serves the API.
	identity string
	// address is where the other nodes reach this one.
	address string
}

// openNode checks that this server belongs with the cluster's other nodes, before it makes anything.
func openNode(ctx context.Context, c *config.Config, db *store.Store, database *store.Postgres, log *slog.Logger) (*node, error) {
	shared, err := db.Cluster()
	if err != nil {
		return nil, store.Cause(err)
	}
	if err := checkAuthority(c, db); err != nil {
		return nil, err
	}
	n := &node{settings: c, store: db, database: database, secret: shared.Secret}
	if !c.NoWorker {
		n.identity, err = cluster.ClaimStateDir(c.StateDir, shared.ID, c.NodeName)
		if err != nil {
			return nil, err
		}
	}
	n.archive, err = openArchive(ctx, c, db, shared, log)
	if errors.Is(err, archive.ErrUnavailable) && shared.Archived { // jobs can run until it is back
		return n, nil
	}
	return n, err
}

// checkAuthority keeps a later node from making an authority of its own, which the others would not trust.
func checkAuthority(c *config.Config, db *store.Store) error {
	_, err := os.Stat(serverFiles(c).CA)
	if err == nil || c.ServerCert != "" {
		return nil
	}
	hasNodes, err := db.HasNodes()
	if err != nil || !hasNodes {
		return err
	}
	return fmt.Errorf("the cluster has an authority already; where that is, run jobd certs issue --node HOST --out DIR, "+
		"and put DIR's files in %s", pki.In(c.StateDir))
}

// openArchive returns nil if there is none. It returns the archive even with an [archive.ErrUnavailable].
func openArchive(ctx context.Context, c *config.Config, db *store.Store, shared store.Cluster, log *slog.Logger) (*archive.Archive, error) {
	if c.Archive == "" && shared.Archived {
		return nil, errors.New("the cluster has an archive, so each node needs its --archive")
	}
	if c.Archive == "" {
		return nil, nil
	}
	a, err := archive.Open(ctx, c.Archive)
	if err != nil {
		return nil, fmt.Errorf("--archive: %w", err)
	}
	a.Failed = func(err error) { log.Error("the archive failed", "error", err.Error()) }

	ctx, cancel := context.WithTimeout(ctx, archiveStartTimeout)
	defer cancel()
	err = a.Claim(ctx, shared.ID, !shared.Archived)
	if ctx.Err() != nil {
		err = archive.ErrUnavailable
	}
	if err != nil {
		return a, fmt.Errorf("--archive: %w", err)
	}
	return a, db.SetArchived()
}

// introduce completes a node once it has its port and its certificates.
func (n *node) introduce(listening net.Addr, trust *pki.Trust) error {
	if !certs.IsNode(trust.Certificate()) {
		return fmt.Errorf("%s is not a node's certificate; jobd certs issue --node makes one, "+
			"and docs/cluster.md says what another authority's needs", serverFiles(n.settings).Cert)
	}
	host, port, _ := net.SplitHostPort(cmp.Or(n.settings.Advertise, listening.String()))
	if net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
	}
	n.address = net.JoinHostPort(host, port)
	return store.Cause(n.shareRevocations(trust))
}

// newMember returns the node's membership.
func (n *node) newMember(current func() *policy.Policy, pressure func() *jobv1.Pressure, log *slog.Logger) *cluster.Member {
	name := n.settings.NodeName
	offer := func() *jobv1.Node {
		offer := current().Offer()
		offer.Name = name
		offer.Address = n.address
		offer.Version = version()
		if offer.GetWorker() {
			offer.Labels[job.NodeLabel] = name
			offer.Pressure = pressure()
		}
		return offer
	}
	return cluster.NewMember(cluster.Config{
		Store:    n.store,
		Listen:   n.database.Listen,
		Name:     name,
		Identity: n.identity,
		Lease:    time.Duration(n.settings.Lease),
		Offer:    offer,
		Logger:   log,
	})
}

// releaseUnusedName lets a state directory whose name was refused take another, if no job has run in it.
func releaseUnusedName(c *config.Config) error {
	attempts, _ := os.ReadDir(filepath.Join(c.StateDir, "worker", "attempts"))
	if len(attempts) > 0 || c.NoWorker {
		return nil
	}
	return os.Remove(cluster.NodeFilePath(c.StateDir))
}

// shareRevocations takes up the cluster's revocations, and tells the cluster of those that were made here.
func (n *node) shareRevocations(trust *pki.Trust) error {
	known, err := n.store.Revocations()
	if err != nil {
		return err
	}
	trust.Refuse(known)
	untold := slices.DeleteFunc(pki.In(n.settings.StateDir).RevokedIDs(), func(id string) bool {
		_, isKnown := slices.BinarySearch(known, id)
		return isKnown
	})
	if len(untold) == 0 {
		return nil
	}
	return n.store.Revoke(untold...)
}

func (n *node) keepSharingRevocations(ctx context.Context, trust *pki.Trust) {
	ticks := time.Tick(revocationPeriod)
	for {
		select {
		case <-ticks:
			_ = n.shareRevocations(trust) // the membership reports an outage of the database
		case <-ctx.Done():
			return
		}
	}
}
