package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

// Runtime is the runtime "docker". Its target is a [target.Engine].
var Runtime = remote.Runtime{Open: open, Answer: probe}

// probe calls the engine once, and says what it is.
func probe(ctx context.Context, query target.Query) ([]byte, error) {
	if query.Question != target.Probe {
		return nil, errors.ErrUnsupported
	}
	var engine target.Engine
	if err := json.Unmarshal(query.Target, &engine); err != nil {
		return nil, err
	}
	l, err := newLink(engine, 0, true)
	if err != nil {
		return nil, err
	}
	defer l.close()
	ctx, cancel := context.WithTimeout(ctx, l.silence)
	defer cancel()
	info, err := l.identify(ctx, engine.Want)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "Docker %.40s, API %.10s, %.40s", info.ServerVersion, l.api.ClientVersion(), platform(info)), nil
}

// maxAnswer bounds each answer that a probe reads.
const maxAnswer = 1 << 20

// boundedTransport cuts each answer off at maxAnswer.
type boundedTransport struct{ http.RoundTripper }

func (b boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, maxAnswer)
	}
	return answer, err
}
