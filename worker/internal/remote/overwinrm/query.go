package overwinrm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

// Runtime is the runtime "winrm". Its target is a [target.Host].
var Runtime = remote.Runtime{Open: open, Answer: answer}

const (
	maxFile       = 1 << 20
	logoutTimeout = 3 * time.Second
)

// answer starts an agent for one question, with no second try.
func answer(ctx context.Context, query target.Query) ([]byte, error) {
	var host target.Host
	if err := json.Unmarshal(query.Target, &host); err != nil {
		return nil, err
	}
	a := newAgent(host, 0)
	defer func() {
		// An account may have few shells, so this one is given back even after ctx has ended.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), logoutTimeout)
		defer cancel()
		_ = a.delete(ctx, startTimeout)
		a.hangUp()
	}()
	data, err := launchAndAsk(ctx, a, query)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", host.Address, err)
	}
	return data, nil
}

func launchAndAsk(ctx context.Context, a *agent, query target.Query) ([]byte, error) {
	if err := a.launch(ctx); err != nil {
		return nil, err
	}
	switch query.Question {
	case target.Probe:
		return fmt.Appendf(nil, "PowerShell %.20s on %.40s", a.version, a.Platform), nil
	case target.ReadFile:
		return readFile(ctx, a, query.Path)
	default:
		return nil, errors.ErrUnsupported
	}
}

// readFile returns a small file. A relative path starts from the account's profile.
func readFile(ctx context.Context, a *agent, path string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(a.reader(ctx, path), maxFile+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is larger than the limit of 1MiB", path)
	}
	return data, nil
}
