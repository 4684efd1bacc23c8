package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jobd/jobd/certs"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/store"
)

// Users finds users: in the config first, then the built-in admin, then the store.
type Users struct {
	config *config.Config
	store  *store.Store
	only   string // without root, or on a personal server, the one user there can be
	ownUID int
}

// NewUsers joins a config's users with a store's.
func NewUsers(c *config.Config, db *store.Store) Users {
	u := Users{config: c, store: db, ownUID: os.Geteuid()}
	if (u.ownUID != 0 || c.Personal) && c.Database == "" {
		u.only = pki.Admin
		for name := range c.Users { // Check allows one at most
			u.only = name
		}
	}
	return u
}

// Check says what is wrong with the config's users and groups.
func (u Users) Check() error {
	if u.only != "" && len(u.config.Users) > 1 {
		return errors.New("without root jobd serves one user only, since all jobs would share its account")
	}
	for name, group := range u.config.Groups {
		if len(group.Groups) > 0 || group.LocalAccount != "" {
			return fmt.Errorf("groups.%q: a group cannot be in groups, or have a local_account", name)
		}
		if err := u.validate(group.Policy()); err != nil {
			return fmt.Errorf("groups.%q: %w", name, err)
		}
	}
	for name, entry := range u.config.Users {
		_, unresolved := u.configured(name, true)
		if err := cmp.Or(certs.CheckName(name), u.validate(entry.Policy()), u.checkLocalAccount(name, entry.LocalAccount), unresolved); err != nil {
			return fmt.Errorf("users.%q: %w", name, err)
		}
	}
	return nil
}

// FindCaller returns the user that a certificate or another node names, or an [ErrDenied]. own is whether jobd's own
// authority vouches for the name.
func (u Users) FindCaller(name string, own bool) (User, error) {
	if u.only == "" && accountOf(name) != "" {
		return u.findLocal(name, u.store.Read())
	}
	return u.findEntry(name, own, u.store.Read)
}

// Find returns the user with a name that jobd has accepted before, such as a job's owner, or an [ErrDenied].
func (u Users) Find(name string) (User, error) { return u.FindCaller(name, true) }

// FindOwner returns the owner of a stored job, or an [ErrDenied] if they may no longer start jobs.
func (u Users) FindOwner(name string) (User, error) {
	owner, err := u.Find(name)
	if err != nil {
		return User{}, err
	}
	return owner, owner.Require(Start)
}

// FindIn is Find within a transaction, which must wait neither for a second connection to the database nor for a
// directory server. So it does not ask whether a local account is still let in.
func (u Users) FindIn(session *store.Session, name string) (User, error) {
	if u.only == "" && accountOf(name) != "" {
		return u.localEntry(name, session)
	}
	return u.findEntry(name, true, func() *store.Session { return session })
}

// errNoEntry begins the [ErrDenied] for a name that neither the config nor the store has.
var errNoEntry = Denied("this server does not know the user")

// findEntry calls session only if it has to read the store.
func (u Users) findEntry(name string, own bool, session func() *store.Session) (User, error) {
	var user User
	var err error
	switch {
	case u.only != "" && name != u.only:
		return User{}, Denied("without root this server has one user only, and that is not %q", name)
	case u.fixed(name):
		user, err = u.configured(name, own)
	default:
		entry, missing := session().User(name)
		switch {
		case missing == nil:
			user, err = u.stored(name, entry)
		case !errors.Is(missing, store.ErrNoUser):
			return User{}, missing
		case u.config.Users[name].FlagOnly:
			user, err = u.configured(name, own)
		default:
			return User{}, fmt.Errorf("%w %q", errNoEntry, name)
		}
	}
	if err != nil {
		return User{}, Denied("this server has no valid entry for the user %q: %v", name, err)
	}
	return user, nil
}

// fixed reports whether the store has no say about a name. The admin's is never the store's, or
// another authority's "admin" would get what was meant for jobd's own.
func (u Users) fixed(name string) bool {
	entry, inConfig := u.config.Users[name]
	return (inConfig && !entry.FlagOnly) || name == pki.Admin
}

// stored resolves an entry of the store's, under the list that --allow may give.
func (u Users) stored(name string, entry *jobv1.Policy) (User, error) {
	user, err := u.resolve(name, jobv1.User_SOURCE_STORE, entry, localRole(name))
	flag := u.config.Users[name]
	if err == nil && flag.FlagOnly {
		user.Policy.Allow = flag.Allow
	}
	return user, err
}

// configured returns a user of the config file's, or the built-in admin.
func (u Users) configured(name string, own bool) (User, error) {
	entry, inConfig := u.config.Users[name]
	source := jobv1.User_SOURCE_CONFIG
	fallback := localRole(name)
	switch {
	case name == pki.Admin && own:
		fallback = jobv1.Role_ROLE_ADMIN
	case !inConfig:
		return User{}, errors.New("the built-in admin exists only under jobd's own authority")
	case entry.Flagged && name != pki.Admin:
		fallback = jobv1.Role_ROLE_OPERATOR
	}
	if !inConfig {
		source = jobv1.User_SOURCE_BUILT_IN
	}
	return u.resolve(name, source, entry.Policy(), fallback)
}

// List returns all users by name, those with a problem too.
func (u Users) List() (users []User, _ error) {
	entries, err := u.store.Users()
	if err != nil {
		return nil, err
	}
	names := slices.Concat(slices.Collect(maps.Keys(entries)), slices.Collect(maps.Keys(u.config.Users)), []string{pki.Admin})
	add := func(user User, err error) {
		users = append(users, user)
		if err != nil {
			user.Problem = err.Error()
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		entry, inStore := entries[name]
		if u.fixed(name) || !inStore {
			add(u.configured(name, true))
		}
		if u.fixed(name) && inStore {
			add(User{User: &jobv1.User{
				Name:   name,
				Source: jobv1.User_SOURCE_STORE,
				Entry:  entry,
			}}, errors.New("the config's entry hides it, and it applies again if that one goes"))
		} else if inStore {
			add(u.stored(name, entry))
		}
	}
	return users, nil
}

func (u Users) writable(name string) error {
	err := certs.CheckName(name)
	if err != nil {
		return Invalid("%w", err)
	}
	if u.only != "" {
		return kindError{ErrReadOnly, errors.New("without root jobd serves one user only")}
	}
	if u.fixed(name) {
		return kindError{ErrReadOnly, fmt.Errorf("the user %q can be changed only in the server's config file or flags", name)}
	}
	return nil
}

// Set changes a stored user, or adds one: it clears the fields in unset, then sets those in change.
func (u Users) Set(name string, change *jobv1.Policy, unset []string) (user User, _ error) {
	if err := u.writable(name); err != nil {
		return user, err
	}
	err := u.store.UpdateUser(name, func(entry *jobv1.Policy) (err error) {
		fields := entry.ProtoReflect().Descriptor().Fields()
		for _, key := range unset {
			field := cmp.Or(fields.ByName(protoreflect.Name(key)), fields.ByJSONName(key))
			if field == nil {
				return Invalid("a user's entry has no field %.40q", key)
			}
			entry.ProtoReflect().Clear(field)
		}
		override(entry, change)
		user, err = u.stored(name, entry)
		if err != nil {
			return Invalid("%w", err)
		}
		if err := cmp.Or(u.validate(change), u.validate(entry), u.checkLocalAccount(name, entry.GetLocalAccount())); err != nil {
			return Invalid("%w", err)
		}
		return nil
	})
	if errors.Is(err, store.ErrAccountTaken) {
		return user, Invalid("%w", err)
	}
	return user, err
}

// Remove deletes a stored entry, even one that the config hides.
func (u Users) Remove(name string) error {
	if u.config.Users[name].FlagOnly {
		return kindError{ErrReadOnly, fmt.Errorf("the server's --allow names %q, who would stay, as an operator; take that away first", name)}
	}
	err := u.store.DeleteUser(name)
	if errors.Is(err, store.ErrNoUser) {
		return cmp.Or(u.writable(name), err)
	}
	return err
}
