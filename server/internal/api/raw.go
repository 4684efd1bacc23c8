package api

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

var errGap = errors.New("output is missing")

// serveOutput sends a job's output as plain bytes. These cannot carry a gap, so one at the start is
// given in the headers, and a later one cuts the response short.
func (s *service) serveOutput(w http.ResponseWriter, r *http.Request) {
	body := rawBody{w: w}
	err := forClient(r.Context(), s.Logger, s.sendOutput(&body, r))
	switch {
	case err != nil && !body.begun:
		writeError(w, r, err)
	case err != nil || body.cut || body.missed > 0:
		panic(http.ErrAbortHandler) // so that the client does not take what it got for the whole
	}
}

func (s *service) sendOutput(body *rawBody, r *http.Request) error {
	request, err := parseOutputQuery(r.URL.RawQuery)
	if err != nil {
		return err
	}
	options, err := outputOptions(request)
	if err != nil {
		return err
	}
	job, err := s.findAttempt(r.Context(), r.PathValue("id"), request.GetAttempt())
	if err != nil {
		return err
	}
	// What is there already comes first, so that the headers go out even if the job is silent.
	body.offset, options.NoFollow = options.Offset, true
	if err = s.readOutput(r.Context(), job, options, body.write); err == nil {
		err = body.flush()
	}
	if err == nil && !request.GetNoFollow() && r.Method != http.MethodHead {
		body.live = true
		if err = s.readOutput(r.Context(), job, worker.OutputOptions{Offset: body.offset, Stream: options.Stream}, body.write); err == nil {
			_, err = s.lastStatus(r.Context(), job, true)
		}
	}
	if body.cut = errors.Is(err, errGap); body.cut {
		return body.flush()
	}
	return err
}

func parseOutputQuery(raw string) (*jobv1.StreamJobOutputRequest, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, invalid("the query: %v", err)
	}
	request := &jobv1.StreamJobOutputRequest{}
	for key := range query {
		value := strings.ToLower(query.Get(key))
		number, notNumber := strconv.ParseInt(value, 10, 64)
		follow, notBool := strconv.ParseBool(value)
		stream, isStream := map[string]jobv1.OutputStream{
			"both": 0, "stdout": jobv1.OutputStream_OUTPUT_STREAM_STDOUT, "stderr": jobv1.OutputStream_OUTPUT_STREAM_STDERR,
		}[value]
		position := notNumber == nil && request.Start == nil
		switch {
		case value == "" && (key == "offset" || key == "stream" || key == "follow"):
		case key == "offset" && position:
			request.Start = &jobv1.StreamJobOutputRequest_Offset{Offset: number}
		case key == "tail_bytes" && position:
			request.Start = &jobv1.StreamJobOutputRequest_TailBytes{TailBytes: number}
		case key == "tail_lines" && position:
			request.Start = &jobv1.StreamJobOutputRequest_TailLines{TailLines: number}
		case key == "attempt" && notNumber == nil && number == int64(int32(number)):
			request.Attempt = int32(number)
		case key == "stream" && isStream:
			request.Stream = stream
		case key == "follow" && notBool == nil:
			request.NoFollow = !follow
		default:
			return nil, invalid("cannot use %.40q=%.40q; the parameters are stream=stdout|stderr|both, follow=true|false, attempt=N, and one of offset=N, tail_bytes=N and tail_lines=N", key, value)
		}
	}
	return request, nil
}

// rawBody writes chunks to a response.
type rawBody struct {
	w      http.ResponseWriter
	offset int64 // of the next byte
	missed int64 // before the first byte
	begun  bool  // the headers are out
	live   bool  // each write is flushed
	cut    bool  // it stopped at a gap
}

func (b *rawBody) write(chunk worker.Chunk) error {
	if chunk.Missed > 0 && b.begun {
		return errGap
	}
	b.missed += chunk.Missed
	if b.offset = chunk.Offset + chunk.Missed; len(chunk.Data) == 0 {
		return nil
	}
	b.begin()
	b.offset += int64(len(chunk.Data))
	if _, err := b.w.Write(chunk.Data); err != nil || !b.live {
		return err
	}
	return b.flush()
}

func (b *rawBody) begin() {
	if b.begun {
		return
	}
	b.begun = true
	header := b.w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("Jobd-Offset", strconv.FormatInt(b.offset, 10))
	if b.missed > 0 {
		header.Set("Jobd-Missed-Bytes", strconv.FormatInt(b.missed, 10))
	}
}

func (b *rawBody) flush() error {
	b.begin()
	return http.NewResponseController(b.w).Flush()
}
