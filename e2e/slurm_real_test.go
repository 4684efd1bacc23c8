//go:build outside

package e2e

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

var record = flag.Bool("record", false, "write what the real Slurm answers to "+sessionFile)

func TestTheRealSlurmAnswersAsRecorded(t *testing.T) {
	l := slurmLab{lab: newLab(t, "")}
	slurm := startSlurm(t, l.enter, fmt.Sprint("FirstJobId=", firstSessionID), "PartitionName=gpu Nodes=lab",
		"AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageHost=127.0.0.1",
		"SchedulerParameters=batch_sched_delay=0,sched_interval=1")
	l.enter = slurm.enter
	l.prelude = "export SLURM_CONF=" + slurm.config + "\n"
	played := l.playSession()
	if *record {
		must(0, os.WriteFile(sessionFile, []byte(played), 0o644))
	}
	wantSession(t, played)
}
