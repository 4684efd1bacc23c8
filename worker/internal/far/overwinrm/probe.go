package overwinrm

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jobd/jobd/worker/internal/far"
)

const maxFile = 1 << 20

// visit makes one try.
func visit(ctx context.Context, host far.Host, use func(*agent) error) error {
	a := newAgent(host, 0)
	err := a.launch(ctx)
	if err == nil {
		err = use(a)
	}
	// Shells are few, so one is given back even after ctx has ended.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	_ = a.delete(closing, startTimeout)
	a.hangUp()
	if err != nil {
		return fmt.Errorf("%s: %w", host.Address, err)
	}
	return nil
}

// Probe logs in, checks the machine and describes it.
func Probe(ctx context.Context, host far.Host) (version string, _ error) {
	err := visit(ctx, host, func(a *agent) error {
		version = fmt.Sprintf("PowerShell %.20s on %.40s", a.version, a.Platform)
		return nil
	})
	return version, err
}

// ReadFile returns a small file. A relative path starts from the account's profile.
func ReadFile(ctx context.Context, host far.Host, path string) (data []byte, _ error) {
	if err := visit(ctx, host, func(a *agent) (err error) {
		data, err = io.ReadAll(io.LimitReader(a.reader(ctx, path), maxFile+1))
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", path, err)
		}
		if len(data) > maxFile {
			return fmt.Errorf("%s is larger than the limit of 1MiB", path)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return data, nil
}
