package client

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
)

// anyJob knows every id, and takes "array" for an array's.
type anyJob struct {
	jobv1connect.UnimplementedJobServiceHandler
}

func (anyJob) QueryJob(_ context.Context, request *jobv1.QueryJobRequest) (*jobv1.QueryJobResponse, error) {
	job := &jobv1.Job{Id: request.GetId(), Status: &jobv1.JobStatus{}}
	if request.GetId() == "array" {
		job.Status.Array = &jobv1.ArrayCounts{}
	}
	return &jobv1.QueryJobResponse{Job: job}, nil
}

func servePlain(t *testing.T, route http.HandlerFunc) *Client {
	server, c := serve(t, anyJob{}, time.Minute)
	mux := http.NewServeMux()
	mux.Handle("/", server.Config.Handler)
	mux.Handle("/v1/", route)
	server.Config.Handler = mux
	return c
}

// tarOf takes "DIR/", "LINK->TARGET", "HARD-LINK=FIRST" and "FILE", which holds "data" and is setuid.
func tarOf(entries string) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, text := range strings.Fields(entries) {
		if name, target, ok := strings.Cut(text, "->"); ok {
			must(0, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
		} else if name, first, ok := strings.Cut(text, "="); ok {
			must(0, w.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first}))
		} else if strings.HasSuffix(text, "/") {
			must(0, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o2555}))
		} else {
			must(0, w.WriteHeader(&tar.Header{Name: name, Mode: 0o4755, Size: 4}))
			must(w.Write([]byte("data")))
		}
	}
	must(0, w.Close())
	return data.Bytes()
}

// listTree gives what is in dir as tarOf takes it.
func listTree(t *testing.T, dir string) string {
	var entries []string
	must(0, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		name := must(filepath.Rel(dir, path))
		if target, err := os.Readlink(path); err == nil {
			name += "->" + target
		} else if info.IsDir() {
			name += "/"
		}
		if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
		entries = append(entries, name)
		return err
	}))
	return strings.Join(entries[1:], " ")
}

func TestWhereADownloadLands(t *testing.T) {
	for _, c := range []struct{ source, dest, sent, want, problem string }{
		{"job:a/f", "new", "f", "new old/", ""},
		{"job:/run/job/f", "old", "f", "old/ old/f", ""},
		{"job:f", "new/", "f", "new/ new/f old/", ""},
		{"job:d", "new", "d/ d/f d/l->/etc", "new/ new/f new/l->/etc old/", ""},
		{"job:d/", "old", "d/ d/f", "old/ old/d/ old/d/f", ""},
		{"job:d/.", "old", "d/ d/f", "old/ old/f", ""},
		{"job:", "old", "d/ f", "old/ old/d/ old/f", ""},
		{"job:.", "new", "", "new/ old/", ""},
		{"array:f", "new", "1/f 2/f", "new/ new/1/ new/1/f new/2/ new/2/f old/", ""},
		{"array:d/.", "old", "1/d/ 1/d/f", "old/ old/1/ old/1/f", ""},
		{"array:d", "new", "1/d/ 1/d/f 1/d/g=1/d/f", "new/ new/1/ new/1/d/ new/1/d/f new/1/d/g old/", ""},
		{"job:f/.", "old", "f", "old/", "not a directory"},
		{"job:f", "no/new", "f", "old/", "cannot write"},
		{"job:/run/jobs", "old", "", "old/", "outside the job's directory"},
		{"job:a/../../f", "old", "", "old/", "outside the job's directory"},

		// What only a hostile server sends.
		{"job:", "old", "../f", "old/", "not asked for"},
		{"job:", "old", "/f", "old/", "not asked for"},
		{"job:f", "old", ".profile", "old/", "not asked for"},
		{"job:f", "new", "f->old", "old/", "not asked for"},
		{"job:f", "new", "f f/g", "new old/", "not asked for"},
		{"job:d", "new", "d/ d", "new/ old/", "not asked for"},
		{"array:", "old", ".ssh/f", "old/", "not asked for"},
		{"job:", "old", "l->.. l/f", "old/ old/l->..", "is a link"},
		{"job:d", "old", "d/ d/l->.. d/l/.profile", "old/ old/d/ old/d/l->..", "is a link"},
		{"job:", "old", "h=../f", "old/", "not asked for"},
		{"job:d", "old", "d/ d/h=other", "old/ old/d/", "not asked for"},
		{"job:", "old", "l->/etc h=l/passwd", "old/ old/l->/etc", "not asked for"},
		{"job:", "old", "l->../f l", "old/ old/l", ""},
	} {
		client, dir := servePlain(t, func(w http.ResponseWriter, _ *http.Request) { w.Write(tarOf(c.sent)) }), t.TempDir()
		must(0, os.Mkdir(dir+"/old", 0o755))
		id, path, _ := strings.Cut(c.source, ":")
		err := client.Download(t.Context(), id, path, dir+"/"+c.dest, nil)
		if got := listTree(t, dir); got != c.want || (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestATruncatedDownloadFails(t *testing.T) {
	for length, want := range map[int]string{0: "", 514: "", 1024: "f", 1536: "f"} {
		c, dir := servePlain(t, func(w http.ResponseWriter, _ *http.Request) { w.Write(tarOf("f")[:length]) }), t.TempDir()
		err := c.Download(t.Context(), "job", "f", dir, nil)
		if got := listTree(t, dir); got != want || connect.CodeOf(err) != connect.CodeUnavailable {
			t.Errorf("after %d bytes: got %q, %v", length, got, err)
		}
	}
}

func TestAnUploadBeginsAgainAfterAnOutage(t *testing.T) {
	calls := make(chan string, 10)
	c := servePlain(t, func(w http.ResponseWriter, r *http.Request) {
		calls <- fmt.Sprint(r.Method, " ", r.URL.Path, " ", bytes.Contains(must(io.ReadAll(r.Body)), []byte("content")))
		switch len(calls) {
		case 1:
			panic(http.ErrAbortHandler)
		case 4:
			http.Error(w, `{"code": "resource_exhausted", "message": "too much"}`, http.StatusTooManyRequests)
		}
	})
	file := filepath.Join(t.TempDir(), "f")
	must(0, os.WriteFile(file, []byte("content"), 0o600))
	var progress []int64
	route := " /v1/uploads/" + must(c.Upload(t.Context(), []string{file}, func(done, total int64) { progress = append(progress, done, total) }))
	_, err := c.Upload(t.Context(), []string{file}, nil)
	if refusal, ok := errors.AsType[*connect.Error](err); !ok || refusal.Code() != connect.CodeResourceExhausted || refusal.Message() != "too much" {
		t.Errorf("a refusal became %v", err)
	}
	got, want := []string{<-calls, <-calls, <-calls}, []string{"PUT" + route + " true", "DELETE" + route + " false", "PUT" + route + " true"}
	if !slices.Equal(got, want) || !slices.Equal(progress, []int64{7, 7, 7, 7}) {
		t.Errorf("the calls were %q, and the progress %v", got, progress)
	}
}

func TestTooManyInputsAreRefusedBeforeAnyIsSent(t *testing.T) {
	file := source{name: "f", info: must(os.Stat("files_test.go"))}
	if _, err := measureSources(t.Context(), slices.Repeat([]source{file}, 100_000)); err != nil {
		t.Error(err)
	}
	_, err := measureSources(t.Context(), slices.Repeat([]source{file}, 100_001))
	if !strings.Contains(fmt.Sprint(err), "more than 100000 files") {
		t.Errorf("got %v", err)
	}
}
