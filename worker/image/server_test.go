package image

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// server is a registry on the loopback.
type server struct {
	*httptest.Server
	host     string
	registry http.Handler
	requests atomic.Int32 // from a store
	front    atomic.Pointer[front]
}

// front sees a store's requests first, and reports whether it has answered.
type front func(http.ResponseWriter, *http.Request) bool

func newServer(t *testing.T) *server { return startServer(t, (*httptest.Server).Start) }

func startServer(t *testing.T, start func(*httptest.Server)) *server {
	quiet := log.New(io.Discard, "", 0)
	r := &server{registry: registry.New(registry.Logger(quiet))}
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		if f := r.front.Load(); f == nil || !(*f)(w, request) {
			r.registry.ServeHTTP(w, request)
		}
	}))
	r.Config.ErrorLog = quiet
	start(r.Server)
	t.Cleanup(r.Close)
	r.host = r.Listener.Addr().String()
	return r
}

func (r *server) intercept(f front) { r.front.Store(&f) }

// handle answers the requests whose path ends in suffix.
func (r *server) handle(suffix string, handler http.HandlerFunc) {
	r.intercept(func(w http.ResponseWriter, request *http.Request) bool {
		ours := strings.HasSuffix(request.URL.Path, suffix)
		if ours {
			handler(w, request)
		}
		return ours
	})
}

// RoundTrip lets a push go straight to the registry.
func (r *server) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, request := httptest.NewRecorder(), request.Clone(request.Context())
	if request.Body == nil {
		request.Body = http.NoBody
	}
	defer request.Body.Close()
	r.registry.ServeHTTP(answer, request)
	response := answer.Result()
	response.Request = request
	return response, nil
}

func (r *server) ref(tag string) Reference { return must(Parse(r.host + "/" + tag)) }

func (r *server) push(tag string, image remote.Taggable) Reference {
	must(0, remote.Push(must(name.ParseReference(r.host+"/"+tag)), image, remote.WithTransport(r)))
	return r.ref(tag)
}

// topLayer returns its digest, and its bytes as they are sent.
func topLayer(image v1.Image) (digest string, data []byte) {
	layers := must(image.Layers())
	top := layers[len(layers)-1]
	return must(top.Digest()).String(), must(io.ReadAll(must(top.Compressed())))
}
