package sandbox

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Terminal is a pseudo-terminal. The job's side stays open here, so that ours works while the job has it closed.
type Terminal struct {
	Ours *os.File
	jobs *os.File
	fd   int // of Ours
}

// OpenTerminal makes one in the caller's /dev/pts.
func OpenTerminal() (*Terminal, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("open a terminal", err)
	}
	t := &Terminal{Ours: os.NewFile(uintptr(fd), "terminal"), fd: fd}
	peer := 0
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		peer, err = unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	}
	if err != nil {
		_ = t.Ours.Close()
		return nil, os.NewSyscallError("open a terminal", err)
	}
	t.jobs = os.NewFile(uintptr(peer), "terminal")
	return t, nil
}

// Stdio returns the job's ends, which the terminal goes on owning.
func (t *Terminal) Stdio() Stdio { return Stdio{In: t.jobs, Out: t.jobs, Err: t.jobs, Terminal: true} }

// Resize sets the terminal's size. It returns no error, since a size is only a hint.
func (t *Terminal) Resize(rows, columns uint16) {
	if raw, err := t.Ours.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
		})
	}
}

// Copy passes on what the job writes, until Finish.
func (t *Terminal) Copy(write func([]byte)) {
	buf := make([]byte, 16<<10)
	for {
		n, err := t.Ours.Read(buf)
		write(buf[:n])
		if err != nil {
			break
		}
	}
	// The job is gone. A terminal does not tell how much it holds, but that is well under this.
	for left := 1 << 20; left > 0; {
		n, err := unix.Read(t.fd, buf)
		if err != nil || n == 0 {
			return
		}
		write(buf[:n])
		left -= n
	}
}

// Finish makes Copy return once it has passed on what the terminal holds.
func (t *Terminal) Finish() { _ = t.Ours.SetReadDeadline(time.Unix(1, 0)) }

// Close must not come before Copy has returned.
func (t *Terminal) Close() {
	_ = t.Ours.Close()
	_ = t.jobs.Close()
}
