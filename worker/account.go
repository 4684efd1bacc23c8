package worker

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// account is who a job runs as.
type account struct {
	name string
	ids  *sandbox.Account // nil keeps the worker's own
	home string           // empty unless the account owns its home directory
}

func ownAccountName() string {
	if os.Geteuid() == 0 {
		return "nobody"
	}
	if self, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		return self.Username
	}
	return strconv.Itoa(os.Geteuid())
}

// accountLife is how long an account is remembered. To read /etc/passwd and /etc/group for each job
// would be a tenth of a submit's cost.
const accountLife = time.Second

type knownAccount struct {
	account
	since time.Time
}

func (w *Worker) account(name string) (account, error) {
	known, ok := w.accounts.Load(name)
	if ok && time.Since(known.(knownAccount).since) < accountLife {
		return known.(knownAccount).account, nil
	}
	found, err := findAccount(name)
	if err == nil {
		w.accounts.Store(name, knownAccount{found, time.Now()})
	}
	return found, err
}

func findAccount(name string) (account, error) {
	if os.Geteuid() != 0 {
		if own := ownAccountName(); name != own {
			return account{}, fmt.Errorf("%w another account than %s without root", ErrUnsupported, own)
		}
		return account{name: name, home: ownedHome(os.Getenv("HOME"), os.Geteuid())}, nil
	}
	found, err := user.Lookup(name)
	_, unknown := errors.AsType[user.UnknownUserError](err)
	if unknown {
		return account{}, fmt.Errorf("%w: this host has no account named %.100q", ErrInvalid, name)
	}
	if err != nil {
		return account{}, err
	}
	groups, err := found.GroupIds()
	if err != nil {
		return account{}, fmt.Errorf("list the groups of %s: %w", name, err)
	}
	var numbers []uint32
	for _, text := range append([]string{found.Uid, found.Gid}, groups...) {
		number, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return account{}, fmt.Errorf("the account %s: %w", name, err)
		}
		numbers = append(numbers, uint32(number))
	}
	ids := &sandbox.Account{UID: int(numbers[0]), GID: int(numbers[1]), Groups: numbers[2:]}
	if ids.UID == 0 { // even without capabilities, it owns the files that control the host
		return account{}, fmt.Errorf("%w: jobs never run as root", ErrInvalid)
	}
	return account{name: name, ids: ids, home: ownedHome(found.HomeDir, ids.UID)}, nil
}

func ownedHome(dir string, uid int) string {
	stat := new(unix.Stat_t)
	if unix.Stat(dir, stat) != nil || int(stat.Uid) != uid {
		return ""
	}
	return dir
}
