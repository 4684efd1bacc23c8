package api

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/runner"
)

// deliveryHandler takes files for jobs that are running.
type deliveryHandler struct {
	find       finder
	deliveries *runner.Deliveries
}

// put copies into a job's directory: one file if the URL has a path, and otherwise a tar archive.
func (h *deliveryHandler) put(w *response, r *http.Request) error {
	ctx := r.Context()
	file, err := parseUpload(r)
	if err != nil {
		return err
	}
	if _, err := files.In("", file.Name); err != nil {
		return err
	}
	j, err := h.find.owned(ctx, r.PathValue("id"), "copy files into it")
	if err != nil {
		return err
	}
	if err := checkAnnounced(r, int64(h.find.policy().Config.MaxUpload)); err != nil {
		return err
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // the job's image may take long to fetch
	j, peer, err := h.deliveries.Locate(ctx, j)
	if err != nil {
		return err
	}
	body := newSlowBody(w, r)
	if peer != nil {
		route := url.URL{Path: "/v1/jobs/" + j.ID + "/files/" + file.Name, RawQuery: r.URL.RawQuery}
		return w.endEmpty(cluster.RelayPut(ctx, peer, route, explainedBody{body}))
	}
	c := callerOf(ctx)
	return w.endEmpty(h.deliveries.Deliver(ctx, j, runner.Copy{
		Sender: c.GetName(),
		File:   file,
		Body:   body,
		OnMove: func(delivery *files.Delivery) {
			c.audit("copy", "job", j.ID, "owner", j.Owner, "path", delivery.Path(), "bytes", delivery.Bytes())
		},
	}))
}

// explainedBody is a request's body whose errors are fit for its sender.
type explainedBody struct{ io.Reader }

func (b explainedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, invalid("the body stalled or ended early, so nothing of it was kept")
	}
	return n, err
}
