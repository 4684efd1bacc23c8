package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker/nss"
)

const (
	// LocalPrefix begins the name of a user who is a Unix account. No certificate may have such a name, so an account
	// and a certificate's user are never taken for each other.
	LocalPrefix = "unix:"
	rootAccount = "root"
)

// CheckCertificateName returns an [ErrDenied] for a name that is a local user's.
func CheckCertificateName(name string) error {
	if strings.HasPrefix(name, LocalPrefix) {
		return Denied("a name that begins with %s is a Unix account's, so no certificate can have it", LocalPrefix)
	}
	return nil
}

// accountOf returns the account that a local user's name stands for, or "" for any other name.
func accountOf(name string) string {
	account, isLocal := strings.CutPrefix(name, LocalPrefix)
	if !isLocal {
		return ""
	}
	return account
}

// OwnAccount returns the Unix account that is the user's own, or "" if they have none.
func (u User) OwnAccount() string {
	if account := accountOf(u.GetName()); account != "" {
		return account
	}
	return u.GetEntry().GetLocalAccount()
}

// KnownAs returns the users whom a name may mean: the one who has it, and those whose Unix account has.
func (u Users) KnownAs(name string) ([]string, error) {
	names := []string{name, LocalPrefix + name}
	if name == rootAccount {
		names = append(names, pki.Admin)
	}
	users, err := u.List()
	for _, user := range users {
		if user.OwnAccount() == name || user.GetEntry().GetRunAs() == name {
			names = append(names, user.GetName())
		}
	}
	return names, err
}

// FindPeer returns the user behind a connection to the socket, or an [ErrDenied]. The kernel vouches for the uid.
func (p *Policy) FindPeer(uid int) (User, error) {
	if p.only != "" {
		return p.findOwnPeer(uid)
	}
	account, err := accountName(uid)
	if err != nil {
		return User{}, err
	}
	name, err := p.userOf(account)
	if err != nil {
		return User{}, err
	}
	user, err := p.Find(name)
	user.Account = account
	return user, err
}

// findOwnPeer is FindPeer on a server that has one user.
func (p *Policy) findOwnPeer(uid int) (User, error) {
	if uid != p.ownUID {
		return User{}, Denied("this server belongs to another account, and serves that one alone")
	}
	user, err := p.Find(p.only)
	user.Account = p.Host.RunAs
	if uid == 0 {
		user.Account = rootAccount
	}
	return user, err
}

func accountName(uid int) (string, error) {
	if uid == 0 {
		return rootAccount, nil
	}
	account, err := nss.LookupID(uid)
	if errors.Is(err, nss.ErrUnknown) || account.Name == rootAccount {
		return "", Denied("this host has no account of its own for your uid, %d", uid)
	}
	return account.Name, err
}

// userOf returns the name of the user that an account's calls are from. Root can read the key of jobd's own admin, so
// it is that user where there is one.
func (u Users) userOf(account string) (string, error) {
	if account == rootAccount {
		admin, err := u.configured(pki.Admin, true)
		if err == nil && admin.IsAdmin() && u.config.ServerCert == "" {
			return pki.Admin, nil
		}
		return LocalPrefix + rootAccount, nil
	}
	for name, entry := range u.config.Users {
		if entry.LocalAccount == account {
			return name, nil
		}
	}
	session := u.store.Read()
	name, joined := session.UserOfAccount(account)
	if !joined || u.fixed(name) { // the config's entry hides the store's
		name = LocalPrefix + account
	}
	return name, session.Err()
}

// findLocal returns a user who is a Unix account. An entry that gives a role lets them in. Without one, they must be
// root, or be in one of the local groups.
func (u Users) findLocal(name string, session *store.Session) (User, error) {
	user, err := u.localEntry(name, session)
	if err != nil {
		return User{}, err
	}
	account := accountOf(name)
	_, err = u.resolve(name, user.GetSource(), user.GetEntry(), jobv1.Role_ROLE_UNSPECIFIED)
	givesRole := err == nil
	if givesRole || u.config.Users[name].Flagged || account == rootAccount {
		return user, nil
	}
	isMember, err := u.inLocalGroup(account)
	if err != nil || isMember {
		return user, err
	}
	return User{}, u.strangerAccount(account)
}

// Admit stores an operator's entry for an account that is not let in otherwise, unless the config decides for it.
// The entry outlasts this server's run, as the account's queued jobs do.
func (u Users) Admit(account string) error {
	name, err := u.userOf(account)
	if err != nil {
		return err
	}
	isJoined := name != LocalPrefix+account
	mayBeStored := u.writable(name) == nil
	if isJoined || !mayBeStored {
		return nil
	}
	_, err = u.findLocal(name, u.store.Read())
	if errors.Is(err, ErrDenied) {
		_, err = u.Set(name, &jobv1.Policy{Role: jobv1.Role_ROLE_OPERATOR}, nil)
	}
	return err
}

// localEntry returns what a local user may do if they are let in at all.
func (u Users) localEntry(name string, session *store.Session) (User, error) {
	user, err := u.findEntry(name, true, func() *store.Session { return session })
	if !errors.Is(err, errNoEntry) {
		return user, err
	}
	return u.resolve(name, jobv1.User_SOURCE_LOCAL, &jobv1.Policy{}, localRole(name))
}

// localRole returns the role of a local user whose entry gives none, or 0 for any other user.
func localRole(name string) jobv1.Role {
	switch accountOf(name) {
	case "":
		return jobv1.Role_ROLE_UNSPECIFIED
	case rootAccount:
		return jobv1.Role_ROLE_ADMIN
	}
	return jobv1.Role_ROLE_OPERATOR
}

func (u Users) inLocalGroup(name string) (bool, error) {
	account, err := nss.Lookup(name)
	if errors.Is(err, nss.ErrUnknown) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, group := range u.config.LocalGroups {
		gid, err := nss.LookupGroup(group)
		if errors.Is(err, nss.ErrUnknown) {
			continue
		}
		if err != nil {
			return false, err
		}
		gids, err := account.Groups()
		if err != nil || slices.Contains(gids, gid) {
			return err == nil, err
		}
	}
	return false, nil
}

func (u Users) strangerAccount(account string) error {
	way := "jobc user set " + LocalPrefix + account + " --role operator"
	if groups := u.config.LocalGroups; len(groups) > 0 {
		way = "usermod -aG " + groups[0] + " " + account + ", or with " + way
	}
	return Denied("this server does not let the account %s in; an admin allows it with %s", account, way)
}

// checkLocalAccount refuses an entry's local_account that is root, or that is joined to a user already.
func (u Users) checkLocalAccount(name, account string) error {
	switch {
	case account == "":
		return nil
	case account == rootAccount:
		return errors.New("local_account cannot be root, which is always an admin")
	case accountOf(name) != "":
		return errors.New("the user is an account already, so it takes no local_account")
	}
	for other, entry := range u.config.Users {
		if other != name && entry.LocalAccount == account {
			return fmt.Errorf("%s is the local_account of the user %q already", account, other)
		}
	}
	return nil
}
