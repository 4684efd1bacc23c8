package image

import (
	"bytes"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func builtFor(platform string, image mutate.Appendable) mutate.IndexAddendum {
	return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: must(v1.ParsePlatform(platform))}}
}

func TestAnIndexGivesThisPlatform(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	others := mutate.AppendManifests(empty.Index,
		builtFor("unknown/unknown", saying("attestation")), builtFor("windows/"+runtime.GOARCH, saying("windows")), builtFor(platform+"/v9", saying("later")))
	refused(t, s, r.push("others", others), ErrNotFound, "not built for "+platform)

	index := mutate.AppendManifests(others, builtFor(platform, saying("ours")))
	lease := get(t, s, r.push("all", index))
	expectFiles(t, lease, "f=ours")
	if want := must(index.Digest()).String(); lease.Digest != want {
		t.Errorf("the digest is %s, want %s", lease.Digest, want)
	}
	for range maxNesting - 1 {
		index = mutate.AppendManifests(empty.Index, builtFor(platform, index))
	}
	refused(t, s, r.push("nested", index), ErrInvalid, "nested")
}

func TestImagesThatAreRefused(t *testing.T) {
	s, r, good := open(t, Config{}), newServer(t), saying("1")
	layer := must(good.Layers())[0]
	for i, c := range []struct {
		image v1.Image
		kind  error
		want  string
	}{
		{must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "vax"})), ErrInvalid, `built for "linux/vax"`},
		{mutate.ConfigMediaType(good, "application/vnd.cncf.helm.config.v1+json"), ErrInvalid, "not a container image"},
		{imageWith(v1.Config{}, static.NewLayer([]byte("x"), types.OCILayer+"+encrypted")), ErrInvalid, "encrypted"},
		{must(mutate.Append(good, mutate.Addendum{Layer: layer, URLs: []string{r.URL + "/elsewhere"}})), ErrInvalid, "foreign"},
		{imageWith(v1.Config{Env: []string{"A=\x00"}}), ErrInvalid, "NUL"},
		{imageWith(v1.Config{Cmd: make([]string, maxDefaults)}), ErrTooLarge, "64KiB"},
		{imageWith(v1.Config{}, slices.Repeat([]v1.Layer{layer}, maxLayers+1)...), ErrTooLarge, "128 layers"},
		{mutate.Annotations(good, map[string]string{"a": strings.Repeat("x", maxManifest)}).(v1.Image), ErrTooLarge, "1MiB"},
		{imageWith(v1.Config{}, mislabelled{layer}), ErrInvalid, "diff ID"},
	} {
		refused(t, s, r.push(fmt.Sprint("app:", i), c.image), c.kind, c.want)
	}
}

type mislabelled struct{ v1.Layer }

func (m mislabelled) DiffID() (v1.Hash, error) { return m.Digest() }

func TestWhatIsSentIsVerified(t *testing.T) {
	s, r, image, other := open(t, Config{}), newServer(t), saying("good"), saying("evil")
	ref := r.push("app", image).Pin(must(image.Digest()).String())
	layer, data := topLayer(image)
	_, otherData := topLayer(other)
	_, hostile := topLayer(imageOf([]item{file("../x", "")}))
	retimed := bytes.Clone(data)
	retimed[4]++ // in gzip's header, so the diff ID still holds
	for _, c := range []struct {
		digest string
		sent   []byte
	}{
		{ref.pin, must(other.RawManifest())}, {must(image.ConfigName()).String(), must(other.RawConfigFile())},
		{layer, otherData}, {layer, retimed}, {layer, hostile}, {layer, data[:len(data)/2]}, {layer, nil}, {layer, append(bytes.Clone(data), 0)},
	} {
		r.handle(c.digest, func(w http.ResponseWriter, _ *http.Request) { w.Write(c.sent) })
		want := c.digest + " has another digest"
		if c.digest == layer && len(c.sent) > len(data) {
			want = "longer than its manifest says"
		}
		refused(t, s, ref, ErrInvalid, want)
	}
	r.front.Store(nil)
	expectFiles(t, get(t, s, ref), "f=good")
}
