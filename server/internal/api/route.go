package api

import (
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// errCutShort ends a response that has begun, with nothing for the log.
var errCutShort = errors.New("the response is cut short")

// route is the handler of a plain route, which is one that is no RPC.
type route func(w *response, r *http.Request) error

// ServeHTTP answers with the route's error. Once the response has begun it can only be cut short, so that the client
// does not take what it got for the whole.
func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := &response{ResponseWriter: w}
	err := serve(answer, r)
	switch {
	case err == nil:
	case !answer.begun:
		refuse(w, r, err)
	case errors.Is(err, errCutShort):
		panic(http.ErrAbortHandler)
	default:
		_ = forClient(r.Context(), err) // for the logs
		panic(http.ErrAbortHandler)
	}
}

// response is the answer on a plain route.
type response struct {
	http.ResponseWriter
	begun bool
}

// Unwrap is for [http.ResponseController].
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// begin commits to an answer that is no error.
func (w *response) begin(contentType string) {
	w.begun = true
	setContentType(w, contentType)
}

// setContentType also keeps a browser from taking a job's text for anything else.
func setContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

func (w *response) flush() error { return http.NewResponseController(w.ResponseWriter).Flush() }

// sendJSON answers with one message.
func (w *response) sendJSON(status int, message proto.Message) error {
	text, err := protojson.Marshal(message)
	if err != nil {
		return err
	}
	w.begin("application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // it fails only if the client has gone
	return nil
}

// sendLine sends one message of a stream, as a line of JSON. For a nil pointer it sends only the headers.
func (w *response) sendLine(message proto.Message) error {
	if !w.begun {
		w.begin("application/x-ndjson")
	}
	if message.ProtoReflect().IsValid() {
		line, err := protojson.Marshal(message)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "%s\n", line) // a failure shows in the flush
	}
	return w.flush()
}

// endEmpty answers with no content, unless there is an error, which it returns.
func (w *response) endEmpty(err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}
