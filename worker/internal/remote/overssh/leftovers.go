package overssh

import (
	"context"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

// lookPause is the time between the runner's looks at the processes that the job has left.
const lookPause = 100 * time.Millisecond

// readLeftovers returns the processes that the runner last saw, and that the keeper has killed.
func (s *session) readLeftovers(ctx context.Context, final listing) (left control.Leftovers, _ error) {
	state := final.suffix("left.")
	if state == "" {
		return left, nil
	}
	var text []byte
	err := s.do(ctx, func(c *conn) error {
		file, err := c.Open(s.path("left." + state))
		if err != nil {
			return err
		}
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxAnswer))
		return err
	})
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 4); len(fields) == 4 {
			pid, _ := strconv.Atoi(fields[1]) // it is only shown
			left.Add(control.Killed{PID: pid, Command: fields[3], Working: state == "working"})
		}
	}
	return left, err
}
