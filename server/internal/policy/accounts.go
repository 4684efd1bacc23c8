package policy

import (
	"cmp"
	"errors"
	"os/user"
	"strconv"

	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker/nss"
)

// Account returns the Unix account that a user's jobs have on this host.
func (p *Policy) Account(u User) string {
	return cmp.Or(u.GetPolicy().GetRunAs(), sandboxAccount(u), p.Config.RunAs, p.Host.RunAs)
}

// sandboxAccount returns a user's own account, unless that is root: no sandboxed job runs as root.
func sandboxAccount(u User) string {
	if u.OwnAccount() == rootAccount {
		return ""
	}
	return u.OwnAccount()
}

// PrivateUID returns the uid that stands in for an account in a user's job, or 0 if the job has the account's own.
// Users share an account only if an admin has named it, in their entry or for the whole server.
func (p *Policy) PrivateUID(u User, account string) (int, error) {
	accountIsNamed := u.GetPolicy().GetRunAs() != "" || u.OwnAccount() != "" || p.Config.RunAs != "" || account != p.Host.RunAs
	if u.IsAdmin() || accountIsNamed || p.only != "" {
		return 0, nil
	}
	uids := p.Config.PrivateUIDs
	uid, err := p.store.GivePrivateUID(u.GetName(), uids.First, uids.Last, isUnusedID)
	if errors.Is(err, store.ErrNoUID) {
		return 0, Invalid("its owner can have no uid of their own, since all of the server's --private-uids are taken")
	}
	return uid, err
}

// EarlierPrivateUID returns the uid that a user's jobs have ever had in place of the default account, or else 0.
func (p *Policy) EarlierPrivateUID(name string) (int, error) {
	session := p.store.Read()
	return session.PrivateUID(name), session.Err()
}

// isUnusedID reports whether no account and no group of this host has an id.
func isUnusedID(id int) bool {
	_, noAccount := nss.LookupID(id)
	_, noGroup := user.LookupGroupId(strconv.Itoa(id))
	return noAccount != nil && noGroup != nil
}
