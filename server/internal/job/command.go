package job

import (
	"fmt"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobd/jobd/worker"
)

// Command is what the requests to run a job and to run something inside one have in common.
type Command interface {
	GetProgram() string
	GetArgs() []string
}

// Summarize returns the first 1,000 characters of a command line, quoted as for a shell.
func Summarize(c Command) string {
	words := c.GetArgs()[:min(len(c.GetArgs()), 500)]
	if c.GetProgram() != "" {
		words = append([]string{c.GetProgram()}, words...)
	}
	return fmt.Sprintf("%.1000s", shellescape.QuoteCommand(words))
}

// Invalid returns a [worker.ErrInvalid], for a job that no host could run.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", worker.ErrInvalid, fmt.Sprintf(format, args...))
}
