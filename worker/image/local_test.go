package image

import (
	"os"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"
)

func TestALayout(t *testing.T) {
	s, dir := open(t, Config{}), t.TempDir()
	ref := func(tag string) Reference { return must(Parse("oci:" + dir + tag)) }
	refused(t, s, ref(""), ErrNotFound, "index.json")
	path := must(ocilayout.Write(dir, empty.Index))
	add := func(tag string, image v1.Image) {
		must(0, path.AppendImage(image, ocilayout.WithAnnotations(map[string]string{tagAnnotation: tag})))
	}
	add("one", saying("1"))
	one := get(t, s, ref(""))
	expectFiles(t, one, "f=1")

	add("two", saying("2"))
	refused(t, s, ref(""), ErrInvalid, `choose one of "one two"`)
	refused(t, s, ref(":three"), ErrNotFound, `"one two"`)
	expectFiles(t, get(t, s, ref(":two")), "f=2")
	expectFiles(t, get(t, open(t, Config{}), ref("").Pin(one.Digest)), "f=1")

	add("three", saying("3"))
	digest, data := topLayer(saying("3"))
	blob := dir + "/blobs/sha256/" + must(v1.NewHash(digest)).Hex
	must(0, os.WriteFile(blob, data[1:], 0o600))
	refused(t, s, ref(":three"), ErrInvalid, "another digest")
	must(0, os.Remove(blob))
	must(0, unix.Mkfifo(blob, 0o600))
	refused(t, s, ref(":three"), ErrInvalid, "not a regular file")
}

func TestAnArchive(t *testing.T) {
	s, path := open(t, Config{}), t.TempDir()+"/saved.tar"
	ref := func(tag string) Reference { return must(Parse("docker-archive:" + path + tag)) }
	images := map[name.Tag]v1.Image{must(name.NewTag("app:one")): saying("1")}
	must(0, tarball.MultiWriteToFile(path, images))
	one := get(t, s, ref(""))
	expectFiles(t, one, "f=1")
	if want := must(saying("1").ConfigName()).String(); one.Digest != want {
		t.Errorf("the digest is %s, want %s", one.Digest, want)
	}

	images[must(name.NewTag("app:two"))] = saying("2")
	must(0, tarball.MultiWriteToFile(path, images))
	refused(t, s, ref(""), ErrInvalid, "add :TAG")
	refused(t, s, ref(":other:two"), ErrNotFound, "app:two")
	expectFiles(t, get(t, s, ref(":two")), "f=2")
	expectFiles(t, get(t, s, ref(":app:one")), "f=1")
	expectFiles(t, get(t, open(t, Config{}), ref("").Pin(one.Digest)), "f=1")

	_, compressed := topLayer(saying("1"))
	must(0, os.WriteFile(path, compressed, 0o600))
	refused(t, s, ref(""), ErrInvalid, "decompress it first")
}

// Before version 25, Docker saved layers uncompressed, and a repeated one as a link.
func TestAnOlderArchive(t *testing.T) {
	path, layer := t.TempDir()+"/saved.tar", []item{file("f", "1")}
	save := func(content []item) Reference {
		must(0, os.WriteFile(path, tarOf(
			file("a/layer.tar", string(tarOf(content...))), symlink("b/layer.tar", "../a/layer.tar"),
			file("c.json", string(must(imageOf(layer, layer).RawConfigFile()))),
			file("manifest.json", `[{"Config": "c.json", "Layers": ["a/layer.tar", "b/layer.tar"]}]`)), 0o600))
		return must(Parse("docker-archive:" + path))
	}
	refused(t, open(t, Config{}), save([]item{file("f", "2")}), ErrInvalid, "diff ID")
	expectFiles(t, get(t, open(t, Config{}), save(layer)), "f=1")
}
