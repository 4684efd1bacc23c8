package policy

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/worker"
)

// HereAccount returns the account as which a caller may run a job outside any sandbox, or an [ErrDenied].
func (p *Policy) HereAccount(caller User) (string, error) {
	if caller.Account != "" {
		return caller.Account, nil
	}
	return p.grantedAccount(caller)
}

// grantedAccount returns the account that a user's entry gives them for jobs outside any sandbox. Such a job can read
// and signal every process of its account, so that must not be one which other users' jobs have by default.
func (p *Policy) grantedAccount(u User) (string, error) {
	const onSocket = "on the server's machine, jobc --socket needs none"
	account := u.GetEntry().GetRunAs()
	isDefault := p.only == "" && account == cmp.Or(p.Config.RunAs, p.Host.RunAs)
	switch {
	case u.GetPolicy().GetRunAs() == "":
		return "", Denied("with a certificate, --here needs an account: an admin gives you one with run_as in your entry; %s", onSocket)
	case account == "" || isDefault || account == rootAccount:
		return "", Denied("--here needs an account of your own, and other users share %s: an admin gives you one with run_as in your own entry; %s",
			u.GetPolicy().GetRunAs(), onSocket)
	}
	return account, nil
}

// CheckActsAs refuses a caller who may not run commands in a job that is outside any sandbox, write to it, change it
// or repeat it. account is that job's, and is empty for a sandboxed job. The caller must be its owner or an admin.
//
// An admin's role is not enough, since the job has its owner's secrets, and can use their sudo.
func (u User) CheckActsAs(account string) error {
	switch {
	case account == "" || account == u.Account || u.Account == rootAccount:
		return nil
	case account == rootAccount:
		return Denied("the job runs as root, so only root may do that, on the server's socket")
	case account == u.GetEntry().GetRunAs():
		return nil
	}
	return Denied("the job runs outside any sandbox as %s, so only that account and root may do that, on the server's socket", account)
}

// here refuses a job outside any sandbox that its owner's entry, as it is now, or its pool does not allow.
func (c sandboxCheck) here() error {
	r := c.request
	entry := c.user.GetPolicy()
	refusesHostNetwork := len(entry.GetNetworks()) > 0 && !slices.Contains(entry.GetNetworks(), jobv1.Network_NETWORK_HOST)
	switch {
	case c.pool.Kind().Site != pool.OnNode:
		return Invalid("the jobs of the pool %s do not run on this server's machines, so it takes none with --here; "+
			"give another --pool, or leave --here out and send files with --input", r.GetPool())
	case len(entry.GetAllow()) > 0:
		return Denied("you have an allow-list, which a job with --here cannot be held to")
	case refusesHostNetwork:
		return Denied("your entry's networks lack host, which a job with --here cannot be kept from")
	case entry.HostTmp != nil && !entry.GetHostTmp():
		return Denied("your entry refuses host_tmp, which a job with --here cannot be kept from")
	case hasImage(r) || cmp.Or(r.GetRuntime(), worker.Process().Name()) != worker.Process().Name():
		return Invalid("a job with --here runs from the host's files, so it takes no image and no other runtime")
	case len(r.GetMounts())+len(r.GetDevices()) > 0:
		return Invalid("a job with --here sees all the files and devices that its account does, so it takes no --mount or --device")
	}
	r.Runtime = worker.Process().Name()
	return c.policy.checkHereAccount(c.user, r.GetRunAs())
}

// checkHereAccount refuses an account that is not, or is no longer, an owner's.
func (p *Policy) checkHereAccount(owner User, account string) error {
	isRootItself := account == rootAccount && owner.IsAdmin() && owner.GetName() == pki.Admin
	if p.only != "" || isRootItself || (account != "" && account == owner.OwnAccount()) {
		return nil
	}
	granted, err := p.grantedAccount(owner)
	if err == nil && granted != account {
		return Denied("the job is to run as %s with --here, which is no longer its owner's account", account)
	}
	return err
}

// RunsUnconfined reports whether a job that needs a sandbox runs without one, since the host can make none.
func (p *Policy) RunsUnconfined() bool {
	return p.Host.Isolation != nil && p.Config.Unconfined && os.Geteuid() != 0
}

// noSandbox returns the refusal of a job that needs a sandbox, on a host that can make none.
func (p *Policy) noSandbox() error {
	ways := "run it as your own work with --here or jobc add, or allow this account user namespaces, " +
		"or use a server that root runs, or start jobd with --unconfined"
	return fmt.Errorf("%w; %s", &worker.FeatureError{Feature: "a sandbox", Cause: p.Host.Isolation}, ways)
}
