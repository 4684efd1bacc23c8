package runner

import (
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// InputWriter is the stdin of a job, or of a command inside one.
type InputWriter interface {
	Write(context.Context, worker.Input) error
}

// Input waits for a job to run, and returns its stdin. If the job never will run, that is [worker.ErrInputClosed].
func (c *Control) Input(ctx context.Context, j queue.Job) (InputWriter, error) {
	j, peer, err := c.Locate(ctx, j)
	if err != nil {
		return nil, err
	}
	if peer != nil {
		return peerInput{peer: peer, id: j.ID}, nil
	}
	var writer InputWriter
	err = c.Logs.OpenOwn(ctx, j, func(attempt *worker.Attempt) error {
		writer = attempt
		return nil
	})
	if writer == nil && err == nil {
		return nil, worker.ErrInputClosed
	}
	return writer, err
}

// PeerExecInput returns the stdin of a command inside a job, or nil unless another node is running that job.
func (c *Control) PeerExecInput(ctx context.Context, j queue.Job, exec string) (InputWriter, error) {
	peer, err := c.peerOf(ctx, j)
	if peer == nil {
		return nil, err
	}
	return peerInput{peer: peer, id: j.ID, exec: exec}, nil
}

// peerInput is the [InputWriter] for a job on another node, or for a command in one.
type peerInput struct {
	peer *cluster.Peer
	id   string
	exec string
}

func (p peerInput) Write(ctx context.Context, input worker.Input) error {
	request := &jobv1.WriteJobInputRequest{
		Id:     p.id,
		Exec:   p.exec,
		Data:   input.Data,
		Offset: input.Offset,
		Close:  input.Close,
	}
	if size := input.Resize; size != nil {
		request.Resize = &jobv1.TerminalSize{Rows: uint32(size.Rows), Columns: uint32(size.Columns)}
	}
	response, err := p.peer.Jobs.WriteJobInput(ctx, request)
	if response.GetClosed() {
		return worker.ErrInputClosed
	}
	return p.peer.Explain(ctx, err)
}
