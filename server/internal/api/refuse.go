package api

import (
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"
)

// shortBody is the longest body that is read before its request is refused. Over HTTP/2, curl 7.88 can drop an answer
// that comes while it is still sending.
const shortBody = 64 << 10

var errorWriter = connect.NewErrorWriter()

// refuse answers with an error, in the request's own protocol or, on a plain route, in Connect's JSON.
// It ignores the errors of writing, which mean only that the client has gone.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	call := callerOf(r.Context()).call
	stillSending := call != nil && call.rule.bulk && r.ProtoMajor == 1 && call.response.EnableFullDuplex() == nil
	if stillSending {
		w.Header().Set("Connection", "close")
	}
	err = forClient(r.Context(), err)
	if r.ProtoMajor == 2 && r.ContentLength > 0 && r.ContentLength <= shortBody {
		discardBody(w, r)
	}
	_ = errorWriter.Write(w, r, err)
	if stillSending { // to close at once would reset the connection before the client has read why
		_ = call.response.Flush()
		discardBody(w, r)
	}
}

// discardBody reads what the client sends within a second.
func discardBody(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	_, _ = io.Copy(io.Discard, r.Body)
}

// closeAfter makes the refusal of a request its connection's last answer, so that the client's next call has a new
// handshake. It spares a long body over HTTP/2, where the GOAWAY nearly always makes curl drop the answer.
func closeAfter(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 1 || r.ContentLength <= shortBody {
		w.Header().Set("Connection", "close")
	}
}
