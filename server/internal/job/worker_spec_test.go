package job

import (
	"fmt"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

func TestTheEnumsAgree(t *testing.T) {
	same := func(ours fmt.Stringer, theirs, prefix string) {
		if name := prefix + strings.ToUpper(strings.NewReplacer("-", "_", " ", "_").Replace(ours.String())); name != theirs && !strings.HasSuffix(theirs, "UNSPECIFIED") {
			t.Errorf("%s has the number of %s", name, theirs)
		}
	}
	for number, name := range jobv1.JobState_name {
		same(worker.State(number), name, "JOB_STATE_")
	}
	for number, name := range jobv1.EndReason_name {
		if reason := worker.Reason(number); reason.String() != "none" { // the queue has reasons of its own
			same(reason, name, "END_REASON_")
		}
	}
	for number, name := range jobv1.OutputGap_Cause_name {
		same(worker.GapCause(number), name, "CAUSE_")
	}
	spec := Spec{Request: &jobv1.RunJobRequest{Network: jobv1.Network_NETWORK_HOST, Tmp: jobv1.Tmp_TMP_PRIVATE}}.ForWorker(nil)
	if spec.Network != worker.Shared || spec.Tmp != worker.Private {
		t.Errorf("got %+v", spec)
	}
	spec = Spec{Request: &jobv1.RunJobRequest{Network: jobv1.Network_NETWORK_BRIDGE}}.ForWorker(nil)
	if spec.Network != worker.Bridged {
		t.Errorf("got %+v", spec)
	}
}
