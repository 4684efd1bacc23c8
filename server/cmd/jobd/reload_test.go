package main

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobd/jobd/server/internal/policy"
)

func TestHowLongAChangedFileMustSettle(t *testing.T) {
	write := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	for name, c := range map[string]struct {
		change func(path string) error
		want   time.Duration
	}{
		"other settings": {write("port = 2"), pollPeriod},
		"only a comment": {write("# nothing"), pollPeriod},
		"empty":          {write(""), policy.GracePeriod},
		"only spaces":    {write(" \r\n"), policy.GracePeriod},
		"missing":        {os.Remove, policy.GracePeriod},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "jobd.toml")
				if err := write("port = 1")(path); err != nil {
					t.Fatal(err)
				}
				watched := watchFiles(path)
				if got := timeUntilChanged(watched); got != never {
					t.Fatalf("an untouched file changed after %v", got)
				}

				if err := c.change(path); err != nil {
					t.Fatal(err)
				}
				if got := timeUntilChanged(watched); got != c.want {
					t.Errorf("the change was taken after %v, want %v", got, c.want)
				}
			})
		})
	}
}

// never is when timeUntilChanged gives up.
const never = 2 * policy.GracePeriod

// timeUntilChanged polls as the reloader does. It must be called in a synctest bubble.
func timeUntilChanged(watched *watchedFiles) time.Duration {
	start := time.Now()
	for time.Since(start) < never && !watched.changed() {
		time.Sleep(pollPeriod)
	}
	return time.Since(start)
}
