package worker_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/e2e/testenv"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/remote"
)

func serveEngine(t *testing.T, handler http.HandlerFunc) remote.Engine {
	socket := must(os.MkdirTemp("", "engine")) + "/socket" // t.TempDir's is too long
	server := &httptest.Server{Listener: must(net.Listen("unix", socket)), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(func() {
		server.Close()
		os.RemoveAll(path.Dir(socket))
	})
	return remote.Engine{Address: "unix://" + socket}
}

// behind returns a proxy that lets change at each answer, and breaks the connection if that fails.
func (d *dockerd) behind(t *testing.T, change func(call string, answer *http.Response) error) remote.Engine {
	return serveEngine(t, (&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", d.dir+"/docker.sock")
		}},
		FlushInterval:  -1,
		ModifyResponse: func(answer *http.Response) error { return change(path.Base(answer.Request.URL.Path), answer) },
		ErrorHandler:   func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}).ServeHTTP)
}

func TestDockerRunsAJobOnceThoughAnswersAreLost(t *testing.T) {
	d, w := withDockerd(t)
	var dropped sync.Map
	spec := inDocker(d.behind(t, func(call string, answer *http.Response) error {
		if _, again := dropped.LoadOrStore(answer.Request.Method+" "+call, true); again {
			return nil
		} else if call == "start" { // by the next try it has ended
			<-d.api.ContainerWait(t.Context(), path.Base(path.Dir(answer.Request.URL.Path)), client.ContainerWaitOptions{}).Result
		}
		return errors.New("dropped")
	}), "echo ran >>count; cat count")
	spec.Dir = t.TempDir()
	status, got := worker.Run(t, w, spec)
	if worker.Expect(t, status, "stopped exited 0"); got != "ran\n" || string(must(os.ReadFile(spec.Dir+"/count"))) != "ran\n" {
		t.Errorf("got %q", got)
	}
	for _, call := range []string{"POST create", "PUT archive", "POST start", "GET logs", "GET archive"} {
		if _, made := dropped.Load(call); !made {
			t.Errorf("there was no %s", call)
		}
	}
}

func TestDockerRefusesALimitThatWouldBeDropped(t *testing.T) {
	d, w := withDockerd(t)
	for _, c := range []struct{ call, field, value, want string }{
		{"info", "CpuCfsQuota", "true", "cannot enforce a CPU limit"},
		{"info", "MemoryLimit", "true", "cannot enforce a memory limit"},
		{"info", "SwapLimit", "true", "cannot enforce a memory limit that covers swap"},
		{"info", "PidsLimit", "true", "cannot enforce a pids limit"},
		{"json", "MemorySwap", "67108864", "dropped one of its limits"},
	} {
		spec := inDocker(d.behind(t, func(call string, answer *http.Response) error {
			if call == c.call {
				text := bytes.Replace(must(io.ReadAll(answer.Body)), fmt.Appendf(nil, "%q:%s", c.field, c.value), fmt.Appendf(nil, "%q:null", c.field), 1)
				answer.Body = io.NopCloser(bytes.NewReader(text))
				answer.Header.Del("Content-Length")
			}
			return nil
		}), "true")
		spec.Limits = worker.Limits{CPUs: 1, MemoryBytes: 64 << 20, Pids: 10}
		refused(t, w, spec, c.want)
	}
}

func TestDockerTakesNoBusyEngineForARestartedOne(t *testing.T) {
	worker.HostOnly(t)
	t.Parallel()
	w, d := worker.NewWorker(t), newDockerd(t) // since other tests need their events remembered
	defer d.remove()
	var broken atomic.Bool
	a := must(w.Start(inDocker(d.behind(t, func(call string, _ *http.Response) (err error) {
		if call == "info" { // an event comes just after each look at the engine's clock
			_, err = d.api.ImageTag(t.Context(), client.ImageTagOptions{Source: "busybox", Target: "other"})
		} else if call == "wait" && !broken.Swap(true) {
			err = errors.New("dropped")
		}
		return err
	}), gated+"exit 3")))
	awaitOutput(t, a, 5)
	id := d.containers("")[0]
	for made := 0; made < 256 || !broken.Load(); made++ {
		must(d.api.ExecCreate(t.Context(), id, client.ExecCreateOptions{Cmd: []string{"true"}}))
	}
	d.release(t, a)
	worker.Expect(t, must(a.Wait(t.Context())), "stopped exited 3")
}

func TestDockerBoundsAProbe(t *testing.T) {
	worker.HostOnly(t)
	_, err := exec.LookPath("jobd-remote")
	testenv.Need(t, err == nil, "jobd-remote")
	engine := serveEngine(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.44")
		fmt.Fprintf(w, `{"OSType": "linux", "Name": "%s"}`, strings.Repeat("x", 2<<20))
	})
	if _, err := remote.Docker(engine, remote.Terms{}).Probe(t.Context()); !strings.Contains(fmt.Sprint(err), "too large") {
		t.Errorf("got %v", err)
	}
}

// windowsEngine answers as the API's description says that one would, and records what it is sent.
type windowsEngine struct {
	mu      sync.Mutex
	created container.CreateRequest
	status  container.ContainerState
	calls   []string
}

func (e *windowsEngine) serve(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w.Header().Set("Api-Version", "1.44")
	switch call := r.Method + " " + path.Base(r.URL.Path); {
	case call == "GET info":
		io.WriteString(w, `{"OSType": "windows", "Architecture": "x86_64", "NCPU": 4}`)
	case call == "GET nat" || strings.Contains(r.URL.Path, "/images/"):
		io.WriteString(w, `{"Id": "sha256:0123"}`)
	case call == "POST create":
		must(0, json.NewDecoder(r.Body).Decode(&e.created))
		e.status = container.StateCreated
		io.WriteString(w, `{"Id": "c"}`)
	case call == "GET json":
		w.Write(must(json.Marshal(container.InspectResponse{ID: "c", HostConfig: e.created.HostConfig, State: &container.State{Status: e.status, ExitCode: 0xC0000005}})))
	case call == "PUT archive":
		archive := tar.NewReader(r.Body)
		for h, err := archive.Next(); err == nil; h, err = archive.Next() {
			e.calls = append(e.calls, "put "+r.FormValue("path")+h.Name)
		}
	case call == "POST attach":
		conn, _, _ := http.NewResponseController(w).Hijack()
		io.WriteString(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
		conn.Close()
	case call == "POST start":
		e.status = container.StateExited
	case call == "GET logs" && r.FormValue("stdout") == "1":
		io.WriteString(w, "\x01\x00\x00\x00\x00\x00\x00\x232026-01-02T03:04:05.000000000Z hi\r\n")
	case call == "GET archive":
		e.calls = append(e.calls, "get "+r.FormValue("path"))
		w.Header().Set("X-Docker-Container-Path-Stat", "e30=")
		archive := tar.NewWriter(w)
		must(0, errors.Join(archive.WriteHeader(&tar.Header{Name: "job/", Typeflag: tar.TypeDir}), archive.WriteHeader(&tar.Header{Name: "job/made", Mode: 0o644}), archive.Close()))
	case r.Method == http.MethodDelete:
		e.calls = append(e.calls, "remove "+r.URL.RawQuery)
	case call != "HEAD _ping" && call != "GET logs":
		http.NotFound(w, r)
	}
}

func TestDockerCallsAWindowsEngine(t *testing.T) {
	worker.HostOnly(t)
	t.Parallel()
	w, standIn := worker.NewWorker(t), &windowsEngine{}
	engine := serveEngine(t, standIn.serve)
	if _, err := remote.Docker(engine, remote.Terms{}).Probe(t.Context()); !errors.Is(err, remote.ErrMismatch) {
		t.Errorf("with no OS in the terms: %v", err)
	}
	spec := worker.Spec{
		Runtime: remote.Docker(engine, remote.Terms{OS: "windows", Arch: "amd64"}), Image: &worker.Image{Name: "nanoserver"}, ID: worker.ID{Job: "j", Attempt: 1},
		Program: "cmd", Args: []string{"/c", "echo hi"}, Dir: t.TempDir(), Network: worker.Bridged, Limits: worker.Limits{CPUs: 1.5, MemoryBytes: 1 << 30},
	}
	status, got := worker.Run(t, w, spec)
	if worker.Expect(t, status, "stopped exited -1073741819"); got != "hi\r\n" || must(os.ReadDir(spec.Dir))[0].Name() != "made" {
		t.Errorf("got %q", got)
	}
	standIn.mu.Lock()
	config, host, calls := standIn.created.Config, *standIn.created.HostConfig, standIn.calls
	standIn.mu.Unlock()
	if config.User != "ContainerUser" || config.WorkingDir != `C:\jobd\job` || !slices.Contains(config.Env, `JOB_DIR=C:\jobd\job`) || slices.Contains(config.Env, "LANG=C.UTF-8") {
		t.Errorf("%+v", config)
	}
	want := container.HostConfig{NetworkMode: "nat", RestartPolicy: host.RestartPolicy, LogConfig: host.LogConfig, Resources: container.Resources{NanoCPUs: 15e8, Memory: 1 << 30}}
	if !reflect.DeepEqual(host, want) || !slices.Equal(calls, []string{`put C:\jobd`, `put C:\jobd/job`, `get C:\jobd\job`, "remove force=1&v=1"}) {
		t.Errorf("%+v after %q", host, calls)
	}
	spec.ID, spec.Dir, spec.Network = worker.ID{}, "", worker.Shared
	refused(t, w, spec, `no network "host"`)
	if spec.Limits.Pids = 5; !errors.Is(w.Check(spec), worker.ErrUnsupported) {
		t.Error("it takes a pids limit")
	}
}
