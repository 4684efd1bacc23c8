package shim

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// toolEnvironment is a runtime's, which looks for CRIU, tar and the hooks' helpers.
var toolEnvironment = []string{"PATH=" + control.SystemPath}

func forgetLogs() {
	_ = os.Truncate(control.LogPath, 0) // a sandbox keeps it open
	_ = os.RemoveAll(control.CRIUDir)
}

// explain returns why a command of the runtime's failed, if it did.
func explain(command []string, status unix.WaitStatus) error {
	if status == 0 {
		return nil
	}
	cause := fmt.Sprintf("it ended with status %d", control.NewExit(status).Code)
	log, _ := os.ReadFile(control.LogPath)
	for line := range strings.Lines(string(log)) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Level == "error" {
			cause, _, _ = strings.Cut(entry.Msg, "\n")
		}
	}
	return fmt.Errorf("%s: %.500s%.400s", filepath.Base(command[0]), cause, criuErrors())
}

// criuErrors returns what runc only points to.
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
