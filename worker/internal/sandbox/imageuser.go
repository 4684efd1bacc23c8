package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// The files of an image's accounts, and how much of one is read.
const (
	passwdPath     = "/etc/passwd"
	groupPath      = "/etc/group"
	maxAccountFile = 4 << 20
)

// ImageUser is one of an image's accounts, by the image's numbers.
type ImageUser struct {
	Name     string
	UID, GID int
	Groups   []int  // GID is among them
	Home     string // empty if the image names none
}

// CheckUser refuses what cannot name a user of any image.
func CheckUser(text string) error {
	user, group, hasGroup := strings.Cut(text, ":")
	malformed := user == "" || (hasGroup && group == "") || strings.Contains(group, ":") || strings.ContainsAny(text, "\x00\n")
	if malformed || len(text) > 256 {
		return fmt.Errorf("the user %.100q is not NAME or UID, with perhaps :GROUP or :GID", text)
	}
	for _, part := range []string{user, group} {
		_, isID := parseID(part)
		isNumber := part != "" && strings.Trim(part, "0123456789") == ""
		if isNumber && !isID {
			return fmt.Errorf("the id %s is over the limit of %d", part, math.MaxInt32)
		}
	}
	return nil
}

func parseID(text string) (id int, ok bool) {
	number, err := strconv.ParseUint(text, 10, 31)
	return int(number), err == nil
}

// entry is a line of /etc/passwd or /etc/group.
type entry struct {
	name   string
	id     int
	fields []string
}

// field returns one by its position, or "" if the line is too short.
func (e entry) field(i int) string {
	if i >= len(e.fields) {
		return ""
	}
	return e.fields[i]
}

// accountFile is an image's /etc/passwd or /etc/group.
type accountFile struct {
	path    string // on the host, with no link in it; empty if the image has no such regular file
	text    string
	entries []entry
}

// readAccountFile reads a file beneath root, where nothing may be running. It follows links as the job would.
func readAccountFile(root, name string) (*accountFile, error) {
	path, err := securejoin.SecureJoin(root, name)
	if err != nil {
		return nil, fmt.Errorf("the image's %s cannot be reached: %w", name, errors.Unwrap(err))
	}
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return &accountFile{}, nil //nolint:nilerr // the image has no such file
	}
	if info.Size() > maxAccountFile {
		return nil, fmt.Errorf("the image's %s is over the limit of 4 MiB", name)
	}
	data, err := os.ReadFile(path)
	file := &accountFile{path: path, text: string(data)}
	for line := range strings.Lines(file.text) {
		e := entry{fields: strings.Split(strings.TrimSpace(line), ":")}
		id, hasID := parseID(e.field(2))
		e.name = e.field(0)
		e.id = id
		if hasID && e.name != "" && !strings.HasPrefix(e.name, "#") {
			file.entries = append(file.entries, e)
		}
	}
	return file, err
}

// find returns the first entry that has a name or, if that is a number, an id.
func (f *accountFile) find(nameOrID string) (entry, bool) {
	id, isID := parseID(nameOrID)
	for _, e := range f.entries {
		if (isID && e.id == id) || (!isID && e.name == nameOrID) {
			return e, true
		}
	}
	return entry{}, false
}

// newName returns a name that the file lacks, for an id that it lacks.
func (f *accountFile) newName(kind string, id int) string {
	name := kind + strconv.Itoa(id)
	if id == 0 {
		name = "root"
	}
	for {
		if _, taken := f.find(name); !taken {
			return name
		}
		name += "_"
	}
}

// lookUpUser finds NAME|UID[:GROUP|GID] in the image that is mounted at root, by the rules of the OCI image specification.
func lookUpUser(root, text string) (ImageUser, error) {
	passwd, err := readAccountFile(root, passwdPath)
	if err != nil {
		return ImageUser{}, err
	}
	groups, err := readAccountFile(root, groupPath)
	if err != nil {
		return ImageUser{}, err
	}
	name, group, hasGroup := strings.Cut(cmp.Or(text, "0"), ":")
	user, err := findUser(passwd, name)
	if err != nil {
		return user, err
	}
	if hasGroup {
		user.GID, err = findGroup(groups, group)
		user.Groups = []int{user.GID}
		return user, err
	}
	user.Groups = []int{user.GID}
	for _, e := range groups.entries {
		isMember := slices.Contains(strings.Split(e.field(3), ","), user.Name)
		if !isMember || slices.Contains(user.Groups, e.id) {
			continue
		}
		if e.id >= BlockSize {
			return user, fmt.Errorf("the image's user %.100q is in the group %d, and only its first group may be above %d", user.Name, e.id, BlockSize-1)
		}
		user.Groups = append(user.Groups, e.id)
	}
	return user, nil
}

// findUser returns a user without its groups. A number needs no entry, and then has the group 0. Nor does root.
func findUser(passwd *accountFile, name string) (ImageUser, error) {
	e, found := passwd.find(name)
	if found {
		gid, _ := parseID(e.field(3))
		return ImageUser{Name: e.name, UID: e.id, GID: gid, Home: e.field(5)}, nil
	}
	if name == "root" {
		return findUser(passwd, "0")
	}
	uid, isID := parseID(name)
	if !isID {
		return ImageUser{}, fmt.Errorf("the image has no user %.100q in its %s", name, passwdPath)
	}
	return ImageUser{Name: passwd.newName("user", uid), UID: uid}, nil
}

func findGroup(groups *accountFile, name string) (int, error) {
	e, found := groups.find(name)
	if found {
		return e.id, nil
	}
	gid, isID := parseID(name)
	if !isID && name != "root" {
		return 0, fmt.Errorf("the image has no group %.100q in its %s", name, groupPath)
	}
	return gid, nil
}

// addNames gives each of the job's ids a name in its container's root, if the image has none for it.
func (id *Identity) addNames(root string) error {
	passwd, err := readAccountFile(root, passwdPath)
	if err != nil {
		return err
	}
	groups, err := readAccountFile(root, groupPath)
	if err != nil {
		return err
	}
	user := id.User
	var newUsers, newGroups strings.Builder
	if _, named := passwd.find(strconv.Itoa(user.UID)); !named {
		fmt.Fprintf(&newUsers, "%s:x:%d:%d::%s:/bin/sh\n", user.Name, user.UID, user.GID, cmp.Or(user.Home, JobDir))
	}
	if _, named := groups.find(strconv.Itoa(user.GID)); !named {
		fmt.Fprintf(&newGroups, "%s:x:%d:\n", groups.newName("group", user.GID), user.GID)
	}
	for _, host := range slices.Sorted(maps.Keys(id.HostGroups)) {
		fmt.Fprintf(&newGroups, "%s:x:%d:%s\n", groups.newName("host", host), id.HostGroups[host], user.Name)
	}
	return errors.Join(id.addLines(passwd, root+passwdPath, newUsers.String()), id.addLines(groups, root+groupPath, newGroups.String()))
}

// addLines appends to an account file or, if the image has none, puts one at path.
func (id *Identity) addLines(file *accountFile, path, lines string) error {
	if lines == "" {
		return nil
	}
	if file.path == "" {
		return id.replaceFile(path, []byte(lines))
	}
	if file.text != "" && !strings.HasSuffix(file.text, "\n") {
		lines = "\n" + lines
	}
	return os.WriteFile(file.path, []byte(file.text+lines), 0)
}
