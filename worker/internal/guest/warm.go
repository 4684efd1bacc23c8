package guest

import (
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// takeJob reads the job that a warm container has been given. It turns the three pipes that the container was made with
// into the streams which the job would have had in a new one.
func takeJob() (guest control.Guest, _ error) {
	if err := read(control.GuestName, &guest); err != nil {
		return guest, err
	}
	if guest.MergeStderr || guest.Terminal != nil {
		if err := unix.Dup3(control.ExecStdout, control.ExecStderr, 0); err != nil {
			return guest, err
		}
	}
	if guest.Stdin {
		return guest, nil
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return guest, err
	}
	defer null.Close()
	return guest, unix.Dup3(int(null.Fd()), control.ExecStdin, 0)
}

// rehearse runs a program that does nothing. gVisor keeps the host's processes that it has made for that, and the job's
// start then need not wait for new ones.
func rehearse() {
	_ = exec.Command(sandbox.GuestProgram, "nothing").Run() // a failure only costs that time
}
