package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// System describes a view with nothing of the host's data: a root of the job's own, which has only the system's
// programs and libraries.
type System struct {
	// Account is the name of the job's account, which beside root's is the only one that it can look up.
	Account string
	// Paths are shown too.
	Paths []string
}

// hostRoot is where the host's root lies while the job's own is being built.
const hostRoot = "/.host"

var (
	// systemDirs are shown where the host has them in /, /usr or /usr/local. The rest of those two, such as src and etc,
	// is where people keep their own things.
	systemDirs = []string{"bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share"}

	// systemSettings are what programs need of /etc. None of them holds anything of the host's users.
	systemSettings = []string{
		"alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "mime.types", "protocols", "services",
		"ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "pki/tls/openssl.cnf", "crypto-policies", "fonts", "R",
	}
	// versionedSettings begin the names of more, such as java-17-openjdk.
	versionedSettings = []string{"java", "python3"}
)

// paths lists all that is to be shown, whether or not the host has it.
func (s *System) paths() (paths []string) {
	for _, prefix := range []string{"/", "/usr/", "/usr/local/"} {
		for _, dir := range systemDirs {
			if prefix != "/" || (dir != "include" && dir != "share") { // a /share is data
				paths = append(paths, prefix+dir)
			}
		}
	}
	for _, name := range systemSettings {
		paths = append(paths, "/etc/"+name)
	}
	settings, _ := os.ReadDir("/etc") // a host without one has nothing to show
	for _, entry := range settings {
		versioned := slices.ContainsFunc(versionedSettings, func(start string) bool { return strings.HasPrefix(entry.Name(), start) })
		if versioned && entry.IsDir() {
			paths = append(paths, "/etc/"+entry.Name())
		}
	}
	return append(paths, s.Paths...)
}

// systemParts is what a job's own root gets of the host's.
type systemParts struct {
	grafts []graft
	links  map[string]string // their targets, by path
	files  map[string]string // their texts, by path
}

// takeSystem copies the system's files. The hidden ones must be masked by now.
func (v view) takeSystem(m *mounter) systemParts {
	parts := systemParts{links: map[string]string{}, files: v.systemFiles()}
	for _, path := range v.System.paths() {
		target, err := os.Readlink(path)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR):
		case err == nil && !slices.Contains(v.System.Paths, path):
			parts.links[path] = target
		default:
			parts.grafts = append(parts.grafts, m.clone(path, path, readOnly|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV, unix.AT_RECURSIVE))
		}
	}
	return parts
}

// systemFiles returns those files of /etc that the job gets in place of the host's.
func (v view) systemFiles() map[string]string {
	uid, gid := v.shownIDs()
	name := v.System.Account
	host, _ := os.Hostname()
	var resolver []byte
	if !v.PrivateNetwork {
		resolver, _ = os.ReadFile(resolverPath) // where the host has none, the job has an empty one
	}
	return map[string]string{
		"/etc/passwd":        fmt.Sprintf("root:x:0:0::/:/bin/sh\n%s:x:%d:%d::%s:/bin/sh\n", name, uid, gid, JobDir),
		"/etc/group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\n", name, gid),
		"/etc/hosts":         "127.0.0.1 localhost " + host + "\n::1 localhost\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		resolverPath:         string(resolver),
	}
}

// shownIDs returns the uid and gid that the job will see as its own.
func (v view) shownIDs() (uid, gid int) {
	switch {
	case v.Account == nil:
		return os.Geteuid(), os.Getegid()
	case v.Account.Alias != nil && v.UserNamespaces:
		return v.Account.Alias.UID, v.Account.Alias.GID
	}
	return v.Account.UID, v.Account.GID
}

// enterSystemRoot gives the shim a new root, with the system's files and the mount points that every job has.
// The host's root stays until [dropHostRoot], since a user namespace may mount a proc only while it has another.
func (v view) enterSystemRoot(m *mounter) {
	parts := v.takeSystem(m)
	m.mount("tmpfs", StageDir, inert, "mode=755")
	m.do("the job's root", func() error {
		if err := os.Mkdir(StageDir+hostRoot, 0o700); err != nil {
			return err
		}
		return errors.Join(unix.PivotRoot(StageDir, StageDir+hostRoot), unix.Chdir("/"))
	})
	m.do("the job's root", parts.write)
	for _, g := range parts.grafts {
		m.attach(g)
	}
}

// write puts all but the grafts into the new root.
func (p systemParts) write() (err error) {
	for _, dir := range []string{"/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp", "/etc"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	for path, target := range p.links {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
	}
	for path, text := range p.files {
		err = errors.Join(err, os.WriteFile(path, []byte(text), 0o644))
	}
	return err
}

func dropHostRoot(m *mounter) {
	m.do("the job's root", func() error { return errors.Join(unix.Unmount(hostRoot, unix.MNT_DETACH), os.Remove(hostRoot)) })
}
