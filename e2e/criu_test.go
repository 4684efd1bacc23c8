//go:build vm

package e2e

import "testing"

// CRIU works only on kernels that it knows, as the VM's is.
func TestCheckpointInRunc(t *testing.T) {
	needPrograms(t, "busybox", "runc", "criu")
	s, _, restored := countAcrossACheckpoint(t, "runc")
	s.jobc("stop", restored).want(0, `STOPPED 143 \(cancelled\)\n`, "")
	s.stopClean()
}
