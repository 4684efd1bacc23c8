package worker

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// account is the Unix account that a job runs as.
type account struct {
	name string
	ids  *sandbox.Account // nil keeps the worker's own
	home string           // empty unless the account owns its home directory
}

// defaultAccountName returns [Host.RunAs].
func defaultAccountName() string {
	if os.Geteuid() == 0 {
		return "nobody"
	}
	if self, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		return self.Username
	}
	return strconv.Itoa(os.Geteuid())
}

// accountLife is how long an account is cached. Reading /etc/passwd and /etc/group for each job would be a tenth of a
// submit's cost.
const accountLife = time.Second

// accountCache remembers the accounts that were looked up lately. The zero value is ready to use.
type accountCache struct {
	byName sync.Map // of cachedAccount
}

// cachedAccount is an account, with the time at which it was looked up.
type cachedAccount struct {
	account
	readAt time.Time
}

func (c *accountCache) find(name string) (account, error) {
	entry, _ := c.byName.Load(name)
	cached, ok := entry.(cachedAccount)
	if ok && time.Since(cached.readAt) < accountLife {
		return cached.account, nil
	}
	found, err := findAccount(name)
	if err != nil {
		return account{}, err
	}
	c.byName.Store(name, cachedAccount{account: found, readAt: time.Now()})
	return found, nil
}

// findAccount looks up the account that a job is to run as. That is never root and, without root, only the worker's own.
func findAccount(name string) (account, error) {
	if os.Geteuid() != 0 {
		if own := defaultAccountName(); name != own {
			return account{}, fmt.Errorf("%w another account than %s without root", ErrUnsupported, own)
		}
		return account{name: name, home: ownedHome(os.Getenv("HOME"), os.Geteuid())}, nil
	}
	found, err := user.Lookup(name)
	if _, unknown := errors.AsType[user.UnknownUserError](err); unknown {
		return account{}, fmt.Errorf("%w: this host has no account named %.100q", ErrInvalid, name)
	}
	if err != nil {
		return account{}, err
	}
	ids, err := idsOf(found)
	if err != nil {
		return account{}, err
	}
	if ids.UID == 0 { // even without capabilities, root owns the files that control the host
		return account{}, fmt.Errorf("%w: jobs never run as root", ErrInvalid)
	}
	return account{name: name, ids: ids, home: ownedHome(found.HomeDir, ids.UID)}, nil
}

// idsOf returns an account's user id and group ids as numbers.
func idsOf(u *user.User) (*sandbox.Account, error) {
	groups, err := u.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("list the groups of %s: %w", u.Username, err)
	}
	var numbers []uint32
	for _, text := range append([]string{u.Uid, u.Gid}, groups...) {
		number, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("the account %s: %w", u.Username, err)
		}
		numbers = append(numbers, uint32(number))
	}
	return &sandbox.Account{UID: int(numbers[0]), GID: int(numbers[1]), Groups: numbers[2:]}, nil
}

// ownedHome returns dir if the account owns it, and otherwise "".
func ownedHome(dir string, uid int) string {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || int(stat.Uid) != uid {
		return ""
	}
	return dir
}
