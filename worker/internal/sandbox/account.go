package sandbox

import (
	"cmp"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Account is a Unix account.
type Account struct {
	UID, GID int
	Groups   []uint32
	Alias    *Alias // set if those ids are the job's own, and have no name on the host
}

// AsJob runs f with the job's file permissions.
func (c *Config) AsJob(f func() error) error {
	a := c.Account
	if a == nil {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups := make([]int, len(a.Groups))
	for i, gid := range a.Groups {
		groups[i] = int(gid)
	}
	// Unlike those of package syscall, these calls change the calling thread alone. Its saved ids stay
	// root's, so no job can trace it.
	uid := os.Geteuid()
	gid := os.Getegid()
	err := cmp.Or(unix.Setgroups(groups), c.setID(unix.SYS_SETRESGID, a.GID), c.setID(unix.SYS_SETRESUID, a.UID))
	if err == nil {
		err = f()
	}
	return cmp.Or(c.setID(unix.SYS_SETRESUID, uid), c.setID(unix.SYS_SETRESGID, gid), unix.Setgroups(nil),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), err) // a change of ids resets that to the host's fs.suid_dumpable
}

// setID changes an effective id. The real one stays root's, so that no job can signal the thread, except in
// gVisor: its /proc goes by the real ids, and there a signal could end only the job's own container.
func (c *Config) setID(call uintptr, id int) error {
	const same = ^uintptr(0)
	realID := same
	if c.Emulated {
		realID = uintptr(id)
	}
	if _, _, errno := unix.RawSyscall(call, realID, uintptr(id), same); errno != 0 {
		return os.NewSyscallError("change the effective id", errno)
	}
	return nil
}
