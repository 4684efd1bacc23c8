package image

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/jobd/jobd/worker"
)

func TestPull(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	config := v1.Config{Entrypoint: []string{"sh", "-c"}, Cmd: []string{"true"}, Env: []string{"A=b", "UNSET"}, WorkingDir: "/app", User: "app", StopSignal: "SIGINT"}
	image := imageWith(config,
		layerOf(tarOf(file("gzip", "1"))),
		static.NewLayer(tarOf(file("plain", "2")), types.OCIUncompressedLayer),
		layerOf(tarOf(file("zstd", "3")), tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)))
	ref := r.push("team/app:1", image)
	lease := get(t, s, ref)
	expectFiles(t, lease, "gzip=1 plain=2 zstd=3")
	want := worker.Image{
		Layers: lease.Layers, Digest: must(image.Digest()).String(),
		Entrypoint: config.Entrypoint, Command: config.Cmd, Env: []string{"A=b"}, WorkDir: "/app", User: "app", StopSignal: "SIGINT",
	}
	if !reflect.DeepEqual(lease.Image, want) {
		t.Errorf("got %+v, want %+v", lease.Image, want)
	}

	r.Close()
	must(0, s.Close())
	s = open(t, Config{Dir: s.dir.root})
	for _, ref := range []Reference{ref, ref.Pin(want.Digest), r.ref("team/app@" + want.Digest)} {
		lease := must(s.Get(t.Context(), ref, Options{Progress: func(int64, int64) { t.Error("a cached image has progress") }}))
		if !reflect.DeepEqual(lease.Image, want) {
			t.Errorf("after a restart, got %+v, want %+v", lease.Image, want)
		}
	}
}

func TestATagMovesOnlyOnRefresh(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	ref := r.push("app", saying("old"))
	old := get(t, s, ref)
	r.push("app", saying("new"))
	expectFiles(t, get(t, s, ref), "f=old")
	once := Options{AskedSince: time.Now()}
	expectFiles(t, must(s.Get(t.Context(), ref, once)), "f=new")
	r.push("app", saying("newer"))
	expectFiles(t, must(s.Get(t.Context(), ref, once)), "f=new")
	expectFiles(t, get(t, s, ref), "f=new")
	expectFiles(t, get(t, open(t, Config{}), ref.Pin(old.Digest)), "f=old")
	refused(t, s, ref.Pin("../../x"), ErrInvalid, "not a digest")
}

func TestADigestDoesNotOpenAnotherSourcesImage(t *testing.T) {
	s, private, other, image := open(t, Config{}), newServer(t), newServer(t), saying("secret")
	lease := get(t, s, private.push("secret", image))
	refused(t, s, private.ref("public@"+lease.Digest), ErrNotFound, "no such name")

	layer, _ := topLayer(image)
	other.handle(layer, http.NotFound)
	refused(t, s, other.push("mine", image), ErrNotFound, "lacks a part")
}

// slow is an image whose layer stops halfway until finish is called.
type slow struct {
	ref     Reference
	size    int64
	sent    atomic.Int32
	dropped chan struct{} // gets a value when a store hangs up
	finish  func()
}

func pushSlow(t *testing.T, r *server) *slow {
	var text strings.Builder
	for text.Len() < 256<<10 {
		text.WriteString(rand.Text())
	}
	image, held := saying(text.String()), make(chan struct{})
	digest, data := topLayer(image)
	i := &slow{ref: r.push("slow", image), size: int64(len(data)), dropped: make(chan struct{}, 8), finish: sync.OnceFunc(func() { close(held) })}
	t.Cleanup(i.finish)
	r.handle(digest, func(w http.ResponseWriter, request *http.Request) {
		i.sent.Add(1)
		w.Write(data[:len(data)/2])
		w.(http.Flusher).Flush()
		select {
		case <-held:
			w.Write(data[len(data)/2:])
		case <-request.Context().Done():
			i.dropped <- struct{}{}
		}
	})
	return i
}

// waiter is a Get in the background.
type waiter struct {
	cancel  func()
	halfway chan struct{} // closed once it has heard of half the layer
	result  chan error
	heard   []int64 // may be read after the result
}

func (i *slow) await(t *testing.T, s *Store, ref Reference, refresh bool) *waiter {
	ctx, cancel := context.WithCancel(t.Context())
	w := &waiter{cancel: cancel, halfway: make(chan struct{}), result: make(chan error, 1)}
	go func() {
		_, err := s.Get(ctx, ref, Options{AskedSince: nowIf(refresh), Progress: func(done, total int64) {
			if w.heard = append(w.heard, done); done == i.size/2 && total == i.size {
				close(w.halfway)
			}
		}})
		w.result <- err
	}()
	return w
}

func TestOnePullForManyWaiters(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	image := pushSlow(t, r)
	first := image.await(t, s, image.ref, false)
	<-first.halfway
	requests := r.requests.Load()
	var others []*waiter
	for range 20 {
		others = append(others, image.await(t, s, image.ref, false))
	}
	for _, w := range others {
		<-w.halfway
	}
	if more := r.requests.Load() - requests; more != 0 {
		t.Errorf("the later waiters made %d requests", more)
	}
	refresher := image.await(t, s, image.ref, true)
	<-refresher.halfway
	expectFiles(t, get(t, s, r.push("other", saying("meanwhile"))), "f=meanwhile")

	first.cancel()
	if err := <-first.result; !errors.Is(err, context.Canceled) {
		t.Errorf("the one that left got %v", err)
	}
	image.finish()
	for _, w := range append(others, refresher) {
		if err := <-w.result; err != nil || !slices.IsSorted(w.heard) || w.heard[0] != 0 || slices.Max(w.heard) != image.size {
			t.Errorf("got %v after the progress %v, of %d", err, w.heard, image.size)
		}
	}
	if sent := image.sent.Load(); sent != 1 {
		t.Errorf("the layer was sent %d times", sent)
	}
}

func TestARefreshDoesNotGetAnEarlierAnswer(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	image := pushSlow(t, r)
	earlier := image.await(t, s, image.ref, false)
	<-earlier.halfway
	expectFiles(t, must(s.Get(t.Context(), r.push("slow", saying("new")), Options{AskedSince: time.Now()})), "f=new")
	image.finish()
	must(0, <-earlier.result)
	expectFiles(t, get(t, s, image.ref), "f=new")
}

func TestAPullEndsWithItsLastWaiter(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	image := pushSlow(t, r)
	w := image.await(t, s, image.ref, false)
	<-w.halfway
	w.cancel()
	<-image.dropped
	s.puller.running.Wait()
	expectTidy(t, s)
	if err := <-w.result; !errors.Is(err, context.Canceled) || s.Size() != 0 {
		t.Errorf("got %v, and %d bytes are left", err, s.Size())
	}
	image.finish()
	get(t, s, image.ref)
}

func TestAnotherPullTakesOverALayer(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	image := pushSlow(t, r)
	first := image.await(t, s, image.ref, false)
	<-first.halfway
	second := image.await(t, s, image.ref, true)
	<-second.halfway
	first.cancel()
	<-image.dropped
	image.finish()
	must(0, <-second.result)
}

func TestCloseEndsAPull(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	image := pushSlow(t, r)
	w := image.await(t, s, image.ref, false)
	<-w.halfway
	must(0, s.Close())
	if err := <-w.result; !errors.Is(err, errClosed) {
		t.Errorf("got %v", err)
	}
	refused(t, s, image.ref, ErrUnavailable, "closed")
}

func nowIf(refresh bool) time.Time {
	if refresh {
		return time.Now()
	}
	return time.Time{}
}
