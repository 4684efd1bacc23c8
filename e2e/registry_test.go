package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// busyboxTar is a root filesystem with the static busybox and a link for each of its programs.
var busyboxTar = sync.OnceValue(func() []byte {
	var data bytes.Buffer
	archive, program := tar.NewWriter(&data), must(os.ReadFile(must(exec.LookPath("busybox"))))
	must(0, archive.WriteHeader(&tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}))
	must(0, archive.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
	must(archive.Write(program))
	for applet := range strings.FieldsSeq(string(must(exec.Command("busybox", "--list").Output()))) {
		if applet != "busybox" {
			must(0, archive.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}))
		}
	}
	must(0, archive.Close())
	return data.Bytes()
})

var busyboxLayer = sync.OnceValue(func() v1.Layer { return layerOf(busyboxTar()) })

func layerOf(archive []byte) v1.Layer {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return must(tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.NoCompression)))
}

// busyboxImage has these scripts, by their paths, in a second layer.
func busyboxImage(config v1.Config, scripts map[string]string) v1.Image {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for path, text := range scripts {
		must(0, archive.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(text))}))
		must(io.WriteString(archive, text))
	}
	must(0, archive.Close())
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	return must(mutate.AppendLayers(base, busyboxLayer(), layerOf(data.Bytes())))
}

// busyboxDir is busyboxTar, unpacked.
func busyboxDir(t testing.TB) string {
	dir := openDir(t)
	unpack := exec.Command("tar", "-x", "-C", dir)
	unpack.Stdin = bytes.NewReader(busyboxTar())
	succeed(unpack)
	return dir
}

// registry is one on the loopback that asks for a password.
type registry struct {
	*httptest.Server
	host  string
	pulls atomic.Int32 // of the busybox layer
	// held, if it is set, stalls those halfway until it is closed.
	held atomic.Pointer[chan struct{}]
}

var registryUser = &authn.Basic{Username: "builder", Password: "open sesame"}

func newRegistry(t testing.TB) *registry {
	r, store, layer := new(registry), ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0))), must(busyboxLayer().Digest()).String()
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if user, password, _ := request.BasicAuth(); user != registryUser.Username || password != registryUser.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if request.Method == http.MethodGet && strings.HasSuffix(request.URL.Path, layer) {
			r.sendLayer(w, request)
		} else {
			store.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(r.Close)
	r.host = r.Listener.Addr().String()
	return r
}

func (r *registry) sendLayer(w http.ResponseWriter, request *http.Request) {
	r.pulls.Add(1)
	layer := must(busyboxLayer().Compressed())
	defer layer.Close()
	io.CopyN(w, layer, 1<<20)
	if held := r.held.Load(); held != nil {
		w.(http.Flusher).Flush()
		select {
		case <-*held:
		case <-request.Context().Done():
		}
	}
	io.Copy(w, layer)
}

// push returns the image's reference.
func (r *registry) push(tag string, image v1.Image) string {
	reference := r.host + "/" + tag
	must(0, remote.Write(must(name.ParseReference(reference, name.Insecure)), image, remote.WithAuth(registryUser)))
	return reference
}

func (r *registry) serve(t testing.TB, config string) *server { return r.newServer(t, config).start(t) }

// newServer returns a jobd that may pull from it, and has not been started.
func (r *registry) newServer(t testing.TB, config string) *server {
	dir, login := t.TempDir(), base64.StdEncoding.EncodeToString([]byte(registryUser.Username+":"+registryUser.Password))
	writeFile(t, dir+"/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.host, login))
	return &server{wrapper: []string{"env", "DOCKER_CONFIG=" + dir}, args: []string{"--insecure-registry", r.host}, config: config}
}
