package api

import (
	"io"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
)

// textReader reads the parts of one request that are held in memory, and so count toward the limits on that.
type textReader struct {
	call *call
	// room is how many more bytes may be read.
	room int64
}

func newTextReader(r *http.Request) *textReader {
	return &textReader{call: callerOf(r.Context()).call, room: maxRequest}
}

func (t *textReader) read(body io.Reader) ([]byte, error) {
	limited := io.NopCloser(io.LimitReader(body, t.room+1))
	text, err := io.ReadAll(meteredBody{limited, t.call})
	t.room -= int64(len(text))
	switch {
	case t.room < 0:
		return nil, errorf(connect.CodeResourceExhausted, "the request, but for its files, is larger than the limit of %d MiB", maxRequest>>20)
	case err != nil && connect.CodeOf(err) == connect.CodeUnknown:
		return nil, invalid("the request is cut short or malformed: %v", err)
	}
	return text, err
}

func (t *textReader) readJSON(body io.Reader, into proto.Message) error {
	text, err := t.read(body)
	if err != nil {
		return err
	}
	if err := strictJSON("json").Unmarshal(text, into); err != nil {
		return invalid("%v", err)
	}
	return nil
}
