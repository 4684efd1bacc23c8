package api

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// parameter takes the value of a query parameter, or says what it should have been.
type parameter func(text string) error

// parseQuery refuses unknown parameters, as the RPCs refuse unknown fields. An empty one is absent.
func parseQuery(r *http.Request, known map[string]parameter) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("the query: %v", err)
	}
	for key := range query {
		take, value := known[key], strings.ToLower(query.Get(key))
		if take == nil {
			return invalid("unknown parameter %.40q; there are %s", key, cmp.Or(strings.Join(slices.Sorted(maps.Keys(known)), ", "), "none"))
		}
		if value == "" {
			continue
		}
		if err := take(value); err != nil {
			return invalid("%s is %.40q; give %v", key, value, err)
		}
	}
	return nil
}

func number[T int32 | int64](into *T) parameter {
	return func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if *into = T(n); err != nil || int64(*into) != n {
			return errors.New("a number")
		}
		return nil
	}
}

func optionalNumber(into **int64) parameter {
	return func(text string) error {
		*into = new(int64)
		return number(*into)(text)
	}
}

func word(into *string) parameter {
	return func(text string) error {
		*into = text
		return nil
	}
}

// parseDuration takes a bare number for seconds.
func parseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	return time.ParseDuration(text)
}

func notFollow(into *bool) parameter {
	return func(text string) error {
		follow, err := strconv.ParseBool(text)
		if *into = !follow; err != nil {
			return errors.New("true or false")
		}
		return nil
	}
}

// setContentType also keeps a browser from taking a job's text for anything else.
func setContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

// endPlain reports a plain route's error. Once the response has begun, it can only be cut short, so
// that the client does not take what it got for the whole.
func (s *service) endPlain(w http.ResponseWriter, r *http.Request, begun bool, err error) {
	if err != nil && begun {
		_ = s.forClient(r.Context(), err) // for the logs
		panic(http.ErrAbortHandler)
	} else if err != nil {
		s.refuse(w, r, err)
	}
}

// jsonLines is a response that has a stream's messages, one to a line.
type jsonLines struct {
	w     http.ResponseWriter
	begun bool
}

// send takes a nil pointer for the headers alone.
func (l *jsonLines) send(message proto.Message) error {
	if !l.begun {
		l.begun = true
		setContentType(l.w, "application/x-ndjson")
	}
	if message.ProtoReflect().IsValid() {
		line, err := protojson.Marshal(message)
		if err != nil {
			return err
		}
		fmt.Fprintf(l.w, "%s\n", line) // a failure shows in the flush
	}
	return http.NewResponseController(l.w).Flush()
}

// endJSON answers with a message, unless there is an error.
func (s *service) endJSON(w http.ResponseWriter, r *http.Request, status int, message proto.Message, err error) {
	var text []byte
	if err == nil {
		text, err = protojson.Marshal(message)
	}
	if s.endPlain(w, r, false, err); err == nil {
		setContentType(w, "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(append(text, '\n')) // it fails only if the client has gone
	}
}
