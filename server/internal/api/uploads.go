package api

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/jobd/jobd/server/internal/files"
)

// uploadPatience is how long an upload may send nothing.
const uploadPatience = time.Minute

// serveUpload adds to an upload: one file if the URL has a path, and otherwise a tar archive.
func (s *service) serveUpload(w http.ResponseWriter, r *http.Request) {
	s.endEmpty(w, r, s.receive(w, r))
}

func (s *service) receive(w http.ResponseWriter, r *http.Request) error {
	file, err := parseUpload(r)
	if err != nil {
		return err
	}
	to := files.Target{User: callerOf(r.Context()).GetName(), Name: r.PathValue("name"), Limit: int64(s.Policy().Config.MaxUpload)}
	announced, _ := strconv.ParseInt(r.Header.Get("Jobd-Size"), 10, 64) // it only lets a refusal come early
	if to.Limit > 0 && announced > to.Limit {
		return files.TooLarge(to.Limit)
	}
	body := &patientBody{request: r, response: http.NewResponseController(w)}
	return s.Scheduler.Depot.Stage(r.Context(), to, func(to files.Target) error {
		if file.Name == "" {
			return s.Files.PutTar(to, body)
		}
		return s.Files.PutFile(to, file, body)
	})
}

// parseUpload returns the file that a PUT names. For an archive, that has no name.
func parseUpload(r *http.Request) (files.File, error) {
	file := files.File{Name: r.PathValue("path"), Size: r.ContentLength}
	err := parseQuery(r, map[string]parameter{
		"executable": func(text string) (err error) {
			file.Executable, err = strconv.ParseBool(text)
			if err != nil {
				return errors.New("true or false")
			}
			return nil
		},
		"modified": func(text string) (err error) {
			file.Modified, err = time.Parse(time.RFC3339Nano, strings.ToUpper(text))
			if err != nil {
				return errors.New("a time such as 2030-01-31T18:30:00.5Z")
			}
			return nil
		},
	})
	switch {
	case err != nil:
		return file, err
	case r.Header.Get("Content-Range") != "" || r.Header.Get("Content-Encoding") != "":
		return file, invalid("an upload takes no Content-Range or Content-Encoding; send the whole file, as it is")
	case file.Name == "" && (file.Executable || !file.Modified.IsZero()):
		return file, invalid("executable and modified are for one file, whose name goes in the URL; an archive has its own modes and times")
	}
	return file, nil
}

func (s *service) serveUploadRemoval(w http.ResponseWriter, r *http.Request) {
	s.endEmpty(w, r, s.Scheduler.Depot.Discard(r.Context(), callerOf(r.Context()).GetName(), r.PathValue("name")))
}

func (s *service) endEmpty(w http.ResponseWriter, r *http.Request, err error) {
	if s.endPlain(w, r, false, err); err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
}

// patientBody may take any time in all, so long as it keeps coming.
type patientBody struct {
	request  *http.Request
	response *http.ResponseController
	extended time.Time
	ended    bool
}

func (b *patientBody) Read(p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	if now := time.Now(); now.Sub(b.extended) > time.Second {
		b.extended = now
		_ = b.response.SetReadDeadline(now.Add(uploadPatience)) // it fails only if the client has gone
	}
	// This comes second, in case that put off the deadline with which [calls.end] frees a handler.
	if err := b.request.Context().Err(); err != nil {
		_ = b.response.SetReadDeadline(time.Now())
		return 0, err
	}
	n, err := b.request.Body.Read(p)
	b.ended = errors.Is(err, io.EOF)
	return n, err
}
