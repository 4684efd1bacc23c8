package shim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// toolEnvironment is a runtime's, which looks for CRIU, tar and the hooks' helpers.
var toolEnvironment = []string{"PATH=" + control.SystemPath}

func clearRuntimeLogs() {
	_ = os.Truncate(control.LogPath, 0) // a sandbox keeps the file open, so it cannot be removed
	_ = os.RemoveAll(control.CRIUDir)
}

// toolError returns why a command of the runtime's failed, if it did.
func toolError(command []string, status unix.WaitStatus) error {
	if status == 0 {
		return nil
	}
	log, _ := os.ReadFile(control.LogPath)
	cause := cmp.Or(loggedErrors(string(log)), fmt.Sprintf("it ended with status %d", control.NewExit(status).Code))
	return fmt.Errorf("%s: %.500s%.400s", filepath.Base(command[0]), cause, criuErrors())
}

// loggedErrors returns the first line of each error in a runtime's log. A line of the log may hold several entries,
// since runsc's processes end none of their errors with a newline.
func loggedErrors(log string) string {
	var causes []string
	for line := range strings.Lines(log) {
		entries := json.NewDecoder(strings.NewReader(line))
		for {
			var entry struct{ Level, Msg string }
			if entries.Decode(&entry) != nil {
				break
			}
			if entry.Level == "error" {
				first, _, _ := strings.Cut(entry.Msg, "\n")
				causes = append(causes, first)
			}
		}
	}
	return strings.Join(slices.Compact(causes), "; ")
}

// criuErrors returns the errors in CRIU's own logs. runc's message only points to those.
func criuErrors() (text string) {
	logs, _ := filepath.Glob(control.CRIUDir + "/*.log")
	for _, path := range logs {
		log, _ := os.ReadFile(path)
		for line := range strings.Lines(string(log)) {
			if _, rest, found := strings.Cut(line, "Error ("); found {
				_, message, _ := strings.Cut(rest, "): ")
				text += "; " + strings.TrimSpace(message)
			}
		}
	}
	return text
}
