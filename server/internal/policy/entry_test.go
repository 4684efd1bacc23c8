package policy

import (
	"fmt"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func TestMistakesInAnEntryAreNamed(t *testing.T) {
	for want, entry := range map[string]*jobv1.Policy{
		"in images":   {Images: []string{"python*"}},
		`"srv" in`:    {Mounts: []string{"srv"}},
		`"/a:/b" in`:  {Mounts: []string{"/a:/b"}},
		`"/a:RO" in`:  {Mounts: []string{"/a:RO"}},
		"in devices":  {Devices: []string{"/dev/sda"}},
		"is negative": {MaxGpus: new(int32(-1))},
	} {
		if err := (Users{}).validate(entry); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v: got %v, want %s", entry, err, want)
		}
	}
}
