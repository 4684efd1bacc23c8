package sandbox

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Alias is the account by whose name a job knows a uid of its own.
//
// A job of the process runtime gets a user namespace in which its uid and gid appear as the alias's. A container has an
// [Identity] instead.
type Alias struct {
	UID, GID int
	// UIDMap and GIDMap are the texts of that namespace's maps.
	UIDMap, GIDMap string
}

// enter adds the calls that make that namespace, for a process that has the job's ids and has kept its capabilities.
//
// The job's own uid must be the one to make it, since what is done inside counts toward the maker's quotas, such as that
// of inotify instances.
func (a *Alias) enter(s *script) {
	unshareUser(s)
	s.pause(func(pid int) error {
		dir := "/proc/" + strconv.Itoa(pid)
		return errors.Join(os.WriteFile(dir+"/uid_map", []byte(a.UIDMap), 0), os.WriteFile(dir+"/gid_map", []byte(a.GIDMap), 0))
	})
}

// unshareUser adds the calls that make a user namespace. The capability is for hosts on which only root may make one.
func unshareUser(s *script) {
	const sysAdmin = 1 << unix.CAP_SYS_ADMIN
	setCapabilities(s, "keep a capability", unix.CapUserData{Effective: sysAdmin, Permitted: sysAdmin})
	s.add("make a user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
}
