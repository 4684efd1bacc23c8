package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
)

// maxFields bounds the fields of a form, at enough for the largest array's items.
const maxFields = 110_000

// serveSubmission is RunJob for an HTML form or plain JSON.
func (s *service) serveSubmission(w http.ResponseWriter, r *http.Request) {
	sub := submission{service: s, request: &jobv1.RunJobRequest{}, call: callerOf(r.Context()).call, room: maxRequest, names: map[string]bool{}}
	patient := r.WithContext(r.Context())
	patient.Body = io.NopCloser(&patientBody{request: r, response: http.NewResponseController(w)})
	var response *jobv1.RunJobResponse
	err := cmp.Or(parseQuery(r, nil), sub.read(patient))
	if request := sub.request; err == nil {
		if !request.GetStdin() && request.GetTerminal() == nil {
			request.OnLost = cmp.Or(request.GetOnLost(), jobv1.OnLost_ON_LOST_RERUN)
		}
		response, err = s.RunJob(r.Context(), request)
	}
	if err != nil && sub.upload != "" {
		_ = s.Scheduler.Depot.Discard(r.Context(), callerOf(r.Context()).GetName(), sub.upload) // or else it expires
	}
	s.endJSON(w, r, http.StatusCreated, response, err)
}

// submission is a request that is being read.
type submission struct {
	*service
	request *jobv1.RunJobRequest
	call    *call
	room    int64  // for more text
	upload  string // that holds the form's files
	names   map[string]bool
}

func (s *submission) read(r *http.Request) error {
	switch kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind {
	case "multipart/form-data":
		return s.readParts(r)
	case "application/json":
		text, err := s.readText(r.Body)
		if err != nil {
			return err
		} else if err := strictJSON("").Unmarshal(text, s.request); err != nil {
			return invalid("%v", err)
		}
		return nil
	case "application/x-www-form-urlencoded":
		text, err := s.readText(r.Body)
		if err != nil {
			return err
		}
		return s.readFields(string(text))
	default:
		return invalid("the Content-Type must be application/json, application/x-www-form-urlencoded or multipart/form-data")
	}
}

// readText reads what is held in memory, and so counts toward the limits on that.
func (s *submission) readText(body io.Reader) ([]byte, error) {
	text, err := io.ReadAll(meteredBody{io.NopCloser(io.LimitReader(body, s.room+1)), s.call})
	if s.room -= int64(len(text)); s.room < 0 {
		return nil, errorf(connect.CodeResourceExhausted, "the request, but for its files, is larger than the limit of %d MiB", maxRequest>>20)
	} else if err != nil && connect.CodeOf(err) == connect.CodeUnknown {
		return nil, invalid("the request is cut short or malformed: %v", err)
	}
	return text, err
}

func (s *submission) readFields(text string) error {
	if len(text) > 0 && text[0] == '{' {
		return invalid("this looks like JSON, so send it with Content-Type: application/json")
	}
	if strings.Count(text, "&") >= maxFields {
		return errorf(connect.CodeResourceExhausted, "the form has more fields than the limit of %d", maxFields)
	}
	for pair := range strings.SplitSeq(text, "&") { // ParseQuery takes only 10,000 at once
		field, err := url.ParseQuery(pair)
		if err != nil {
			return invalid("the form: %v", err)
		}
		for name := range field {
			if err := setField(s.request, name, field.Get(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *submission) readParts(r *http.Request) error {
	parts, err := r.MultipartReader()
	for count := 0; err == nil; count++ {
		part, cut := parts.NextPart()
		switch {
		case cut == io.EOF: // a wrapped one means that the form was cut short
			return nil
		case cut != nil:
			return invalid("the form is cut short or malformed: %v", cut)
		case count == maxFields:
			return errorf(connect.CodeResourceExhausted, "the form has more fields than the limit of %d", maxFields)
		case part.FileName() != "":
			err = s.keepFile(r.Context(), part.FileName(), part)
		default:
			var text []byte
			// A browser sends a file input that was left empty with a type, but with no name or content.
			if text, err = s.readText(part); err == nil && (len(text) > 0 || part.Header.Get("Content-Type") == "") {
				err = setField(s.request, part.FormName(), string(text))
			}
		}
	}
	if errors.Is(err, http.ErrMissingBoundary) {
		return invalid("the form: %v", err)
	}
	return err
}

func (s *submission) keepFile(ctx context.Context, name string, content io.Reader) error {
	if s.upload == "" && s.request.GetUpload() == "" {
		s.upload = rand.Text()
		s.request.Upload = s.upload
	}
	if s.names[name] {
		return invalid("the form has two files named %.100q", name)
	}
	s.names[name] = true
	to := files.Target{User: callerOf(ctx).GetName(), Name: s.request.GetUpload(), Limit: int64(s.Policy().Config.MaxUpload)}
	return s.Scheduler.Depot.Stage(ctx, to, func(to files.Target) error { return s.Files.PutFile(to, files.File{Name: name, Size: -1}, content) })
}
