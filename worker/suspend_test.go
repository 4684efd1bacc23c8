//go:build vm

package worker

import (
	"os"
	"testing"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

// suspend has the machine sleep until its real-time clock wakes it.
func suspend(seconds string) {
	must(0, os.WriteFile("/sys/class/rtc/rtc0/wakealarm", []byte("+"+seconds), 0))
	must(0, os.WriteFile("/sys/power/state", []byte("mem"), 0))
}

func TestALeaseCountsSuspendedTime(t *testing.T) {
	const length = 10 * time.Second
	w := NewWorker(t)
	spec := sh("echo ready; sleep 600")
	spec.Lease = time.Now().Add(length)
	awake := control.Uptime()
	a := StartReady(t, w, spec)
	suspend("12")
	if left := LeaseLeft(spec.Lease); left > 0 {
		t.Errorf("%v of it is left", left)
	}
	<-a.Done()
	expect(t, a.Status(), "failed lost")
	if control.Uptime()-awake >= length {
		t.Error("it ran for as long as if the machine had never slept")
	}
}
