package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

func TestWhatAnOverlayShows(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	base := []item{file("a/x", "1"), file("a/b/y", "2"), file("f", "3"), symlink("l", "a/b")}
	const a, rest = "a/ a/b/ a/b/y=2 a/x=1 ", "f=3 l>a/b"
	for name, c := range map[string]struct {
		above [][]item
		want  string
	}{
		"a whiteout":                     {[][]item{{file("a/.wh.x", ""), file(".wh.f", "")}}, "a/ a/b/ a/b/y=2 l>a/b"},
		"a whiteout of a directory":      {[][]item{{file(".wh.a", "")}}, rest},
		"a whiteout of a link":           {[][]item{{file(".wh.l", "")}}, a + "f=3"},
		"a whiteout of nothing":          {[][]item{{file("new/.wh.x", "")}}, a + rest + " new/"},
		"a whiteout of the layer's own":  {[][]item{{file("f", "4"), file(".wh.f", ""), file("a/z", "5"), file(".wh.a", "")}}, "a/ a/z=5 f=4 l>a/b"},
		"a directory after its whiteout": {[][]item{{file(".wh.a", ""), file("a/z", "5")}}, "a/ a/z=5 " + rest},
		"a directory over a whiteout":    {[][]item{{file(".wh.a", "")}, {dir("a/b")}}, "a/ a/b/ " + rest},
		"an opaque directory":            {[][]item{{file("a/.wh..wh..opq", ""), file("a/b/z", "5")}}, "a/ a/b/ a/b/z=5 " + rest},
		"an opaque marker comes last":    {[][]item{{file("a/b/z", "5"), file("a/.wh..wh..opq", "")}}, "a/ a/b/ a/b/z=5 " + rest},
		"an opaque root":                 {[][]item{{file("a/z", "5"), file(".wh..wh..opq", ""), file("g", "6")}}, "a/ a/z=5 g=6"},
		"AUFS's directories":             {[][]item{{file(".wh..wh.plnk/1.2", "x")}}, a + rest},
		"kinds change":                   {[][]item{{file("a", "4"), dir("f"), special(tar.TypeFifo, "l", "")}}, "a=4 f/ l|"},
		"kinds change in one layer":      {[][]item{{file("a/c/d", "4"), file("a", "5"), dir("a")}}, "a/ " + rest},
		"a path through a link":          {[][]item{{file("l/z", "5"), file("l/.wh.y", "")}}, "a/ a/b/ a/b/z=5 a/x=1 " + rest},
		"a hidden link is not followed":  {[][]item{{file(".wh.l", "")}, {file("l/z", "5")}}, a + "f=3 l/ l/z=5"},
		"an absolute path":               {[][]item{{file("/z", "5"), dir("/"), dir("./")}}, a + rest + " z=5"},
		"a layer is repeated":            {[][]item{{file("f", "4")}, base}, a + rest},
		"an empty layer":                 {[][]item{{}}, a + rest},
		"hard links":                     {[][]item{{file("x", "5"), hardlink("y", "x"), hardlink("x", "x"), hardlink("z", "/l")}}, a + rest + " x=5 y=5 z>a/b"},
		"devices":                        {[][]item{{special(tar.TypeChar, "f", ""), special(tar.TypeBlock, "sda", "")}}, a + "l>a/b"},
	} {
		t.Run(name, func(t *testing.T) {
			expectFiles(t, get(t, s, r.push(fmt.Sprint("app:", hashText(name)), imageOf(append([][]item{base}, c.above...)...))), c.want)
		})
	}
	expectFiles(t, get(t, s, r.push("scratch", imageOf())), "")
}

func status(path string) (stat unix.Stat_t) {
	must(0, unix.Lstat(path, &stat))
	return stat
}

func TestOwnersModesAndTimes(t *testing.T) {
	s, r, then := open(t, Config{}), newServer(t), time.Unix(1e9, 0)
	base := []item{
		dir("home").owned(7, 0o2750), dir("tmp").owned(0, 0o1777), file("home/f", "").owned(8, 0o400),
		file("su", "").owned(0, 0o6755), symlink("link", "su").owned(9, 0),
	}
	for i := range base {
		base[i].ModTime = then
	}
	root := overlay(t, get(t, s, r.push("app", imageOf(base, []item{file("home/new", ""), file("tmp/new", "")}))))
	for path, want := range map[string]string{"home": "7:7 2750", "tmp": "0:0 1777", "home/f": "8:8 400", "su": "0:0 6755", "link": "9:9 777"} {
		stat := status(root + "/" + path)
		if got := fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777); got != want || stat.Mtim.Sec != then.Unix() {
			t.Errorf("%s is %s from %d, want %s", path, got, stat.Mtim.Sec, want)
		}
	}
}

func TestAnImageSetsNoExtendedAttributes(t *testing.T) {
	s, r, marked := open(t, Config{}), newServer(t), dir("a")
	marked.PAXRecords = map[string]string{}
	for _, name := range []string{"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque", "security.capability"} {
		marked.PAXRecords["SCHILY.xattr."+name] = "y"
	}
	lease := get(t, s, r.push("app", imageOf([]item{file("a/x", "1")}, []item{marked})))
	expectFiles(t, lease, "a/ a/x=1")
	names := make([]byte, 1024)
	if names = names[:must(unix.Listxattr(lease.Layers[1]+"/a", names))]; bytes.Contains(names, []byte("overlay")) || bytes.Contains(names, []byte("capability")) {
		t.Errorf("it has %q", names)
	}
}

func TestAHardLinkLeavesTheLowerLayerAlone(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	lease := get(t, s, r.push("app", imageOf([]item{file("bin/a", "code").owned(7, 0o750)}, []item{hardlink("b", "bin/a").owned(0, 0o777)})))
	expectFiles(t, lease, "b=code bin/ bin/a=code")
	lower, a, b := status(lease.Layers[0]+"/bin/a"), status(lease.Layers[1]+"/bin/a"), status(lease.Layers[1]+"/b")
	if lower.Nlink != 1 || a.Ino != b.Ino || b.Uid != 7 || b.Mode != lower.Mode {
		t.Errorf("the original is %+v, and the links are %+v and %+v", lower, a, b)
	}
}

func TestNothingOutsideIsTouched(t *testing.T) {
	top, r := mount(t, "tmpfs", ""), newServer(t) // one filesystem, as a hard link needs
	s, outside := open(t, Config{Dir: top + "/cache"}), top+"/outside"
	must(0, errors.Join(os.Mkdir(outside, 0o700), os.WriteFile(outside+"/secret", []byte("mine"), 0o600)))
	before := [2]unix.Stat_t{status(outside), status(outside + "/secret")}
	climb := strings.Repeat("../", 20) + outside

	attacks := [][]item{
		{file("door/secret", "theirs")}, {file("door/new", "theirs")}, {file("door/.wh.secret", "")}, {file("door/.wh..wh..opq", "")},
		{dir("door").owned(7, 0o777)}, {dir("door/.").owned(7, 0o777)}, {hardlink("loot", "door/secret")}, {hardlink("loot", "key").owned(7, 0o777)},
		{file("key", "theirs").owned(7, 0o777)}, {special(tar.TypeFifo, "key", "")}, {special(tar.TypeChar, "door/secret", "")},
		{file("d/x", ""), symlink("d", outside), file("d/secret", "theirs")}, {hardlink("loot", outside+"/secret")},
	}
	for i, attack := range attacks {
		for j, way := range []string{outside, climb} {
			links := []item{symlink("door", way).owned(7, 0o777), symlink("key", way+"/secret").owned(7, 0o777)}
			for k, image := range []v1.Image{imageOf(links, attack), imageOf(slices.Concat(links, attack))} {
				lease, err := s.Get(t.Context(), r.push(fmt.Sprintf("app:%d.%d.%d", i, j, k), image), Options{})
				if err != nil && !errors.Is(err, ErrInvalid) {
					t.Errorf("attack %d: %v", i, err)
				} else if err == nil && strings.Contains(listing(lease.Layers[len(lease.Layers)-1]), "=mine") {
					t.Errorf("attack %d got the secret", i)
				}
				if after := [2]unix.Stat_t{status(outside), status(outside + "/secret")}; after != before {
					t.Fatalf("attack %d changed %+v to %+v", i, before, after)
				}
			}
		}
	}
	expectFiles(t, get(t, s, r.push("app", imageOf([]item{symlink("up", "../../.."), file("up/f", "1")}))), "f=1 up>../../..")
}

func TestLayersThatAreRefused(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	for i, c := range []struct {
		layer []byte
		want  string
	}{
		{tarOf(file("../x", "")), `climbs out of the image, at "../x"`},
		{tarOf(file("/a/../../x", "")), "climbs out"},
		{tarOf(hardlink("x", "../../../version")), "climbs out"},
		{tarOf(hardlink("x", "none")), "not a file of the image"},
		{tarOf(dir("d"), hardlink("x", "d")), "not a file of the image"},
		{tarOf(hardlink("x", ".")), "not a file of the image"},
		{tarOf(file("d/f", ""), hardlink("d", "d/f")), "replaces the directory"},
		{tarOf(file(".wh...", "")), "names no file"},
		{tarOf(file("a/.wh.", "")), "names no file"},
		{tarOf(symlink(".", "/")), "root is not a directory"},
		{tarOf(symlink("a", "")), "leads nowhere"},
		{tarOf(symlink("a", "b"), symlink("b", "a"), file("a/x", "")), "too many symbolic links"},
		{tarOf(file("f", ""), file("f/x", "")), "not a directory"},
		{tarOf(file(strings.Repeat("d/", maxDepth+1)+"f", "")), "nested more than"},
		{tarOf(file(strings.Repeat("n", 256), "")), "too long"},
		{tarOf(file("f", "").owned(1<<32-1, 0)), "out of range"},
		{tarOf(special('V', "\x1b[2J\n", "")), `unknown type 'V', at "\x1b[2J\n"`},
		{tarOf(file("f", strings.Repeat("x", 2000)))[:1024], "cannot be read as tar"},
		{bytes.Repeat([]byte("not a tar "), 100), "cannot be read as tar"},
	} {
		refused(t, s, r.push(fmt.Sprint("app:", i), imageWith(v1.Config{}, layerOf(c.layer))), ErrInvalid, c.want)
	}
}

func TestBombs(t *testing.T) {
	s, r := open(t, Config{MaxBytes: 1 << 20}), newServer(t)
	var files, directories []item
	for i := range 3000 {
		files = append(files, file(fmt.Sprint(i), ""))
	}
	for i := range 3 {
		directories = append(directories, file(fmt.Sprint(i, strings.Repeat("/d", 100)), ""))
	}
	holes := t.TempDir()
	must(0, errors.Join(os.WriteFile(holes+"/f", nil, 0o600), os.Truncate(holes+"/f", 1<<40)))
	for i, c := range []struct {
		layer []byte
		want  string
	}{
		{tarOf(file("zeros", string(make([]byte, 2<<20)))), "limit of 1MiB"},
		{tarOf(files...), "limit of 1MiB"},
		{tarOf(directories...), "limit of 1MiB"},
		{must(exec.Command("tar", "-cS", "-C", holes, "f").Output()), "limit of 64GiB"},
		{make([]byte, maxOverhead+1), "padding"},
	} {
		refused(t, s, r.push(fmt.Sprint("app:", i), imageWith(v1.Config{}, layerOf(c.layer))), ErrTooLarge, c.want)
	}
}
