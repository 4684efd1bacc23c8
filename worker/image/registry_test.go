package image

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func setDockerConfig(t *testing.T, text string) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	must(0, os.WriteFile(dir+"/config.json", []byte(text), 0o600))
}

func login(t *testing.T, r *server, password string) {
	setDockerConfig(t, fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.host, base64.StdEncoding.EncodeToString([]byte("me:"+password))))
}

func knowsPassword(request *http.Request) bool {
	user, password, _ := request.BasicAuth()
	return user == "me" && password == "sesame"
}

func challenge(w http.ResponseWriter, text string) bool {
	w.Header().Set("WWW-Authenticate", text)
	w.WriteHeader(http.StatusUnauthorized)
	return true
}

func askPassword(w http.ResponseWriter, request *http.Request) bool {
	return !knowsPassword(request) && challenge(w, `Basic realm="test"`)
}

// askToken works as Docker Hub does.
func askToken(w http.ResponseWriter, request *http.Request) bool {
	if request.URL.Path == "/token" && knowsPassword(request) && request.FormValue("scope") == "repository:app:pull" {
		io.WriteString(w, `{"token": "granted"}`)
		return true
	}
	return request.Header.Get("Authorization") != "Bearer granted" && challenge(w, `Bearer realm="http://`+request.Host+`/token"`)
}

func TestDockerCredentials(t *testing.T) {
	for _, demand := range []front{askPassword, askToken} {
		s, r := open(t, Config{}), newServer(t)
		ref := r.push("app", saying("private"))
		r.intercept(demand)
		setDockerConfig(t, "{}")
		refused(t, s, ref, ErrDenied, "docker login")
		login(t, r, "wrong")
		refused(t, s, ref, ErrDenied, "docker login")
		setDockerConfig(t, "not JSON")
		refused(t, s, ref, ErrUnavailable, "credentials cannot be read")
		login(t, r, "sesame")
		expectFiles(t, get(t, s, ref), "f=private")
	}
}

func TestACredentialHelper(t *testing.T) {
	s, r, bin := open(t, Config{}), newServer(t), t.TempDir()
	must(0, os.WriteFile(bin+"/docker-credential-test", []byte("#!/bin/sh\necho '{\"Username\": \"me\", \"Secret\": \"sesame\"}'"), 0o700))
	t.Setenv("PATH", bin)
	setDockerConfig(t, fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, r.host))
	r.intercept(askPassword)
	expectFiles(t, get(t, s, r.push("app", saying("private"))), "f=private")
}

func TestWhereARedirectMayLead(t *testing.T) {
	r, storage, image := newServer(t), newServer(t), saying("1")
	ref := r.push("app", image)
	storage.push("app", image)
	login(t, r, "sesame")
	r.intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if !knowsPassword(request) || !strings.Contains(request.URL.Path, "/blobs/") {
			return askPassword(w, request)
		}
		http.Redirect(w, request, storage.URL+request.URL.Path, http.StatusTemporaryRedirect)
		return true
	})
	storage.intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		if request.Header.Get("Authorization") != "" {
			t.Error("the credentials went to another host")
		}
		return false
	})
	for _, insecure := range [][]string{nil, {r.host}, {storage.host}} {
		refused(t, open(t, Config{Insecure: insecure}), ref, ErrUnavailable, "does not answer HTTPS")
	}
	if n := storage.requests.Load(); n != 0 {
		t.Errorf("the other host got %d requests", n)
	}
	expectFiles(t, get(t, open(t, Config{Insecure: []string{r.host, storage.host}}), ref), "f=1")
}

func TestTLS(t *testing.T) {
	s, r := open(t, Config{}), startServer(t, func(server *httptest.Server) {
		server.EnableHTTP2 = true
		server.StartTLS()
	})
	ref := r.push("app", saying("1"))
	refused(t, s, ref, ErrUnavailable, "does not trust the registry's certificate")
	s = open(t, Config{})
	s.puller.registries.http.TLSClientConfig = r.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	expectFiles(t, get(t, s, ref), "f=1")
}

func TestErrorsDoNotQuoteTheServer(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	ref := r.push("app", saying("1"))
	for _, c := range []struct {
		path   string
		status int
		kind   error
		want   string
	}{
		{"/v2/", http.StatusNotFound, ErrUnavailable, "does not answer as a registry"},
		{"/v2/", http.StatusTeapot, ErrUnavailable, "status 418"},
		{"/latest", http.StatusOK, ErrInvalid, "schema version 2"},
		{"/latest", http.StatusNotFound, ErrNotFound, "no such name"},
		{"/latest", http.StatusForbidden, ErrDenied, "docker login"},
		{"/latest", http.StatusTooManyRequests, ErrUnavailable, "rate limit"},
		{"/latest", http.StatusFound, ErrUnavailable, "does not answer as a registry"}, // for ever
		{"/token", http.StatusOK, ErrUnavailable, "does not answer as a registry"},
	} {
		r.intercept(func(w http.ResponseWriter, request *http.Request) bool {
			if !strings.HasSuffix(request.URL.Path, c.path) {
				return c.path == "/token" && askToken(w, request)
			}
			w.Header().Set("Location", request.URL.Path+"?SECRET")
			w.WriteHeader(c.status)
			io.WriteString(w, `{"errors": [{"code": "SECRET", "message": "SECRET"}]}`)
			return true
		})
		if err := refused(t, s, ref, c.kind, c.want); strings.Contains(err.Error(), "SECRET") {
			t.Error(err)
		}
	}
	r.handle("", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	refused(t, s, ref, ErrUnavailable, "does not answer as a registry")
	r.Close()
	refused(t, s, ref, ErrUnavailable, "refused the connection")
}

func TestARegistryThatFalters(t *testing.T) {
	s, r, image := open(t, Config{}), newServer(t), saying("1")
	ref := r.push("app", image)
	digest, data := topLayer(image)
	var requests atomic.Int32
	r.handle(digest, func(w http.ResponseWriter, _ *http.Request) {
		if n := requests.Add(1); n <= maxTries+1 {
			w.Write(data[:20])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		} else if n == maxTries+2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			w.Write(data)
		}
	})
	refused(t, s, ref, ErrUnavailable, "broke")
	expectFiles(t, get(t, s, ref), "f=1")
}

func TestARegistryThatStalls(t *testing.T) {
	s, r, image := open(t, Config{}), newServer(t), saying("1")
	s.puller.registries.stallTimeout = 50 * time.Millisecond
	digest, data := topLayer(image)
	ref := r.push("app", image)
	for path, start := range map[string][]byte{"/v2/": nil, "/latest": nil, digest: data[:20]} {
		r.handle(path, func(w http.ResponseWriter, request *http.Request) {
			if start != nil {
				w.Write(start)
				w.(http.Flusher).Flush()
			}
			<-request.Context().Done()
		})
		refused(t, s, ref, ErrUnavailable, "stalled")
	}
}
