package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/worker/nss"
)

// These are the permission bits for "others". The group's and the owner's are 3 and 6 places higher.
const (
	mayRead  = 0o4
	mayEnter = 0o1
)

// checkSecrets refuses a key or password whose permissions would let a job read it. A job has such a file covered,
// but a cover does not pass to a file that replaces it while the job runs.
func checkSecrets(c *config.Config) error {
	if os.Geteuid() != 0 || c.NoWorker { // jobs are the account's own, or there are none
		return nil
	}
	paths := []string{c.ServerKey, c.SecretKey}
	for _, pool := range c.Pools {
		if pool.Remote != nil {
			paths = append(paths, pool.Remote.Secrets()...)
		}
	}
	jobs := cmp.Or(c.RunAs, "nobody")
	for _, path := range paths {
		if path == "" || isWithin(c.StateDir, path) { // jobs have that whole directory covered
			continue
		}
		if (account{}).canRead(path) {
			return fmt.Errorf("%s is a secret, and any account can read it; run chmod o-r on it", path)
		}
		if lookUpAccount(jobs).canRead(path) {
			return fmt.Errorf("%s is a secret, and the account that jobs run as (%s) can read it; give it to root and run chmod 600 on it", path, jobs)
		}
	}
	return nil
}

func isWithin(dir, path string) bool {
	dir, dirErr := filepath.EvalSymlinks(dir)
	path, pathErr := filepath.EvalSymlinks(path)
	relative, err := filepath.Rel(dir, path)
	return cmp.Or(dirErr, pathErr, err) == nil && filepath.IsLocal(relative)
}

// account is a Unix account. The zero value owns nothing and is in no group.
type account struct {
	uid  int
	gids []int
}

// lookUpAccount returns the zero value for root, from which nothing can be kept, and for an unknown name.
func lookUpAccount(name string) account {
	found, err := nss.Lookup(name)
	if err != nil || found.UID == 0 {
		return account{}
	}
	gids, _ := found.Groups()
	return account{uid: found.UID, gids: append(gids, found.GID)}
}

// canRead goes by the modes of a file and of the directories above it. A file that is missing cannot be read.
func (a account) canRead(path string) bool {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil || !a.may(mayRead, path) {
		return false
	}
	for path != "/" {
		path = filepath.Dir(path)
		if !a.may(mayEnter, path) {
			return false
		}
	}
	return true
}

func (a account) may(permission fs.FileMode, path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	owner := info.Sys().(*syscall.Stat_t)
	switch {
	case a.uid != 0 && int(owner.Uid) == a.uid:
		permission <<= 6
	case slices.Contains(a.gids, int(owner.Gid)):
		permission <<= 3
	}
	return info.Mode()&permission != 0
}
