package slurm

import (
	"fmt"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func TestWhatMailTypesAskFor(t *testing.T) {
	for line, want := range map[string]string{
		"--mail-user ann":                   "NOTIFY_ON_UNSPECIFIED, 0 warnings",
		"--mail-type all":                   "NOTIFY_ON_END, 0 warnings",
		"--mail-type END --mail-type FAIL":  "NOTIFY_ON_END, 0 warnings",
		"--mail-type FAIL,TIME_LIMIT":       "NOTIFY_ON_FAILURE, 0 warnings",
		"--mail-type BEGIN,FAIL,REQUEUE":    "NOTIFY_ON_FAILURE, 2 warnings",
		"--mail-type TIME_LIMIT_90":         "NOTIFY_ON_UNSPECIFIED, 1 warnings",
		"--mail-type ALL --mail-type=NONE ": "NOTIFY_ON_UNSPECIFIED, 0 warnings",
	} {
		flags, _, err := sbatch.flags.Parse(strings.Fields(line))
		var wish mailWish
		wish.readTypes(must(flags, err))
		if got := fmt.Sprintf("%v, %d warnings", wish.on, len(wish.warnings)); got != want {
			t.Errorf("%s: got %s", line, got)
		}
	}
}

func TestOnlyAddressesThatTheServerTakesAreSent(t *testing.T) {
	open := &jobv1.Destination{Name: "mail", Kind: "smtp", Domains: []string{"example.com"}}
	closed := &jobv1.Destination{Name: "mail", Kind: "smtp"}
	for _, c := range []struct {
		destination *jobv1.Destination
		users       string
		want        string
		warning     string
	}{
		{open, "", "[mail]", ""},
		{open, "ann,bob,cy@Example.com", "[mail mail:bob@example.com mail:cy@Example.com]", ""},
		{open, "bob@example.com,x@example.org", "[mail:bob@example.com]", "=x@example.org has no effect"},
		{open, "%u@example.com", "[mail]", "the address that the server has for you"},
		{open, strings.Repeat("ann,", 9), "[mail mail mail mail mail mail mail mail]", "up to 8"},
		{closed, "bob", "[mail]", "takes no address"},
		{&jobv1.Destination{Name: "chat", Kind: "slack"}, "", "[]", "no destination named mail"},
		{&jobv1.Destination{Name: "mail", Pending: 1}, "", "[]", "no destination named mail"},
	} {
		flags, _, err := srun.flags.Parse([]string{"--mail-user=" + c.users})
		var wish mailWish
		wish.readUsers(must(flags, err), []*jobv1.Destination{c.destination}, func(name string) bool { return name == "ann" })
		warnings := strings.Join(wish.warnings, "\n")
		if fmt.Sprint(wish.targets) != c.want || !strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
			t.Errorf("%v, %q: got %+v", c.destination, c.users, wish)
		}
	}
}
