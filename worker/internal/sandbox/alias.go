package sandbox

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Alias is the account by whose name a job knows a uid of its own.
//
// A job of the process runtime gets a user namespace in which its uid and gid appear as the alias's. A container's
// /etc/passwd and /etc/group give them the alias's names instead, since no checkpoint can hold such a namespace.
type Alias struct {
	UID, GID int
	// UIDMap and GIDMap are the texts of that namespace's maps.
	UIDMap, GIDMap string
}

// enter adds the calls that make that namespace, for a process that has the job's ids and has kept its capabilities.
//
// The job's own uid must be the one to make it, since what is done inside counts toward the maker's quotas, such as that
// of inotify instances. The capability is for hosts on which only root may make one.
func (a *Alias) enter(s *script) {
	const sysAdmin = 1 << unix.CAP_SYS_ADMIN
	setCapabilities(s, "keep a capability", unix.CapUserData{Effective: sysAdmin, Permitted: sysAdmin})
	s.add("make a user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	s.pause(func(pid int) error {
		dir := "/proc/" + strconv.Itoa(pid)
		return errors.Join(os.WriteFile(dir+"/uid_map", []byte(a.UIDMap), 0), os.WriteFile(dir+"/gid_map", []byte(a.GIDMap), 0))
	})
}

// maxAccountFile bounds what is read of an image's /etc/passwd or /etc/group.
const maxAccountFile = 1 << 20

// nameInImage gives the job's ids the alias's names in a container's root, if its image has those names.
func (a *Account) nameInImage(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return errors.Join(
		renumber(root, "etc/passwd", a.Alias.UID, a.UID, a.GID),
		renumber(root, "etc/group", a.Alias.GID, a.GID),
	)
}

// renumber replaces the ids, which are the third field and those after it, of the lines whose id is old.
func renumber(root *os.Root, name string, old int, ids ...int) error {
	info, err := root.Lstat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxAccountFile {
		return nil // the job then has no name, as in any image that lacks the alias
	}
	file, err := root.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	var after strings.Builder
	for line := range strings.Lines(string(before)) {
		fields := strings.Split(line, ":")
		if len(fields) > 2+len(ids) && fields[2] == strconv.Itoa(old) {
			for i, id := range ids {
				fields[2+i] = strconv.Itoa(id)
			}
		}
		after.WriteString(strings.Join(fields, ":"))
	}
	_, err = file.WriteAt([]byte(after.String()), 0)
	return errors.Join(err, file.Truncate(int64(after.Len())))
}
