package worker

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/nss"
)

const rootAccount = "root"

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
	return ownAccountName()
}

// ownAccountName returns the name of this process's account, or else its uid.
var ownAccountName = sync.OnceValue(func() string {
	if self, err := nss.LookupID(os.Geteuid()); err == nil {
		return self.Name
	}
	return strconv.Itoa(os.Geteuid())
})

// findAccount looks up the account that a job is to run as. Without root, that is only the worker's own.
// It is root only for root's own work: here, which may be nil, is the job's [Spec.Here].
func findAccount(name string, here *Here) (account, error) {
	if os.Geteuid() != 0 && name != ownAccountName() {
		return account{}, fmt.Errorf("%w another account than %s without root", ErrUnsupported, ownAccountName())
	}
	if os.Geteuid() != 0 || (here != nil && name == rootAccount) {
		return account{name: name, home: ownedHome(os.Getenv("HOME"), os.Geteuid())}, nil
	}

	found, err := nss.Lookup(name)
	if errors.Is(err, nss.ErrUnknown) {
		return account{}, fmt.Errorf("%w: this host has no account named %.100q", ErrInvalid, name)
	}
	if err != nil {
		return account{}, err
	}
	if found.UID == 0 { // even without capabilities, root owns the files that control the host
		return account{}, fmt.Errorf("%w: jobs never run as root, but for root's own with --here", ErrInvalid)
	}
	groups, err := found.Groups()
	if err != nil {
		return account{}, err
	}

	ids := &sandbox.Account{UID: found.UID, GID: found.GID}
	for _, gid := range groups {
		ids.Groups = append(ids.Groups, uint32(gid))
	}
	if here != nil && here.GID != nil && slices.Contains(groups, *here.GID) {
		ids.GID = *here.GID
	}
	return account{name: name, ids: ids, home: ownedHome(found.Home, found.UID)}, nil
}

// ownedHome returns dir if the account owns it, and otherwise "".
func ownedHome(dir string, uid int) string {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil || int(stat.Uid) != uid {
		return ""
	}
	return dir
}
