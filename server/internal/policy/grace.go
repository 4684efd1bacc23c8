package policy

import "time"

const (
	// GracePeriod is how long a state of the config's file must last before it can end a job. An editor or a
	// deployment may leave the file empty or incomplete for a while.
	GracePeriod = time.Minute
	// GraceRetryDelay is the pause before another try at a job that was refused during that period.
	GraceRetryDelay = 2 * time.Second
)

// InGrace reports whether the config has changed since a job was accepted, and so lately that it may yet change back.
func (p *Policy) InGrace(accepted time.Time) bool {
	return accepted.Before(p.ChangedAt) && time.Since(p.ChangedAt) < GracePeriod
}

// DescribeGrace says why a job waits that was refused during the grace period.
func DescribeGrace(refusal string) string {
	return "the server's config has just changed, and the job fails unless that changes back within a minute: " + refusal
}
