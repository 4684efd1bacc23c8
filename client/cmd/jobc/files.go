package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jobd/jobd/client"
)

const redrawPeriod = 100 * time.Millisecond

// uploadInputs sends the paths of --input, and returns the name of their upload.
func uploadInputs(ctx context.Context, s *session, paths []string) (upload string, err error) {
	bar := newProgressBar()
	defer bar.clear()
	return s.Upload(ctx, paths, bar.transfer("sent"))
}

// transfer returns a function that draws a transfer's progress. It draws nothing for a transfer that is over at once.
func (b *progressBar) transfer(verb string) client.Progress {
	if b == nil {
		return nil
	}
	began := time.Now()
	drawn := began
	return func(done, total int64) {
		if now := time.Now(); now.Sub(drawn) >= redrawPeriod {
			drawn = now
			rate := int64(float64(done) / now.Sub(began).Seconds())
			b.show(done, total, fmt.Sprintf("%s %s of %s, %s/s", verb, formatBytes(done), formatBytes(total), formatBytes(rate)))
		}
	}
}
