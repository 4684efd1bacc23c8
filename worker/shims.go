package worker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	// spares is how many shims of each kind wait for an attempt, until none has come for spareLife.
	spares    = 2
	spareLife = time.Minute
	// restockDelay keeps the making of a spare out of the way of the job that took one.
	restockDelay = 20 * time.Millisecond
)

// freshShim is a shim that has been started in its namespaces, and has had no attempt. It exits if
// its socket is closed.
type freshShim struct {
	process *os.Process
	socket  *net.UnixConn
	mounts  int // a descriptor of mountinfo from before its mount namespace was copied
}

func (w *Worker) startShim(attr syscall.SysProcAttr) (_ *freshShim, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours := os.NewFile(uintptr(ends[0]), "shim")
	theirs := os.NewFile(uintptr(ends[1]), "worker")
	defer ours.Close()
	defer theirs.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	if w.cgroups != nil {
		shims, err := os.Open(w.cgroups.Shims())
		if err != nil {
			return nil, err
		}
		defer shims.Close()
		attr.UseCgroupFD = true
		attr.CgroupFD = int(shims.Fd())
	}
	socket, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	shim := &freshShim{socket: socket.(*net.UnixConn)}
	shim.mounts, _ = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0) // without it, the shim counts as stale
	shim.process, err = os.StartProcess(w.shim, []string{"jobd-shim"}, &os.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1"},
		Files: []*os.File{null, null, null, control.SocketFD: theirs},
		Sys:   &attr,
	})
	if err != nil {
		shim.discard()
		return nil, fmt.Errorf("start %s: %w", w.shim, err)
	}
	return shim, nil
}

// stale reports whether the host's mounts have changed since, so that a job would not see them as they are.
func (s *freshShim) stale() bool {
	changed, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mounts), Events: unix.POLLPRI}}, 0)
	return s.mounts < 0 || changed != 0 || err != nil
}

// handOver gives the shim an attempt's files. After an error it has been discarded.
func (s *freshShim) handOver(files [control.HandedFiles]*os.File) error {
	if _, _, err := s.socket.WriteMsgUnix([]byte{'\n'}, rights(files[:]), nil); err != nil {
		s.discard()
		return err
	}
	_ = unix.Close(s.mounts)
	return nil
}

func (s *freshShim) discard() {
	_ = errors.Join(s.socket.Close(), unix.Close(s.mounts))
	if s.process != nil {
		_ = s.process.Kill()
		_, _ = s.process.Wait()
	}
}

// stock holds the spare shims. The zero value is ready to use.
type stock struct {
	making sync.WaitGroup

	mu     sync.Mutex // guards the rest
	kinds  map[uintptr]*shelf
	expiry *time.Timer
	closed bool
}

// shelf holds the spares that have the same namespaces.
type shelf struct {
	ready  []*freshShim
	coming int
}

// obtainShim returns a shim that has been handed the files.
func (w *Worker) obtainShim(attr syscall.SysProcAttr, files [control.HandedFiles]*os.File) (*freshShim, error) {
	if shim := w.takeSpare(attr); shim != nil && shim.stale() {
		shim.discard()
	} else if shim != nil && shim.handOver(files) == nil {
		return shim, nil
	}
	shim, err := w.startShim(attr)
	if err != nil {
		return nil, err
	}
	return shim, shim.handOver(files)
}

// takeSpare returns one if there is any, and sees to more.
func (w *Worker) takeSpare(attr syscall.SysProcAttr) (shim *freshShim) {
	s := w.stock
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kinds == nil {
		s.kinds = map[uintptr]*shelf{}
		s.expiry = time.AfterFunc(spareLife, s.empty)
	}
	s.expiry.Reset(spareLife)
	own := cmp.Or(s.kinds[attr.Cloneflags], &shelf{})
	s.kinds[attr.Cloneflags] = own
	if len(own.ready) > 0 {
		shim = own.ready[0]
		own.ready = own.ready[1:]
	}
	for ; len(own.ready)+own.coming < spares && !s.closed; own.coming++ {
		delay := restockDelay
		if len(own.ready) == 0 && shim != nil { // they are going fast
			delay = 0
		}
		s.making.Go(func() {
			time.Sleep(delay)
			spare, err := w.startShim(attr) // an error shows when an attempt needs one
			s.mu.Lock()
			defer s.mu.Unlock()
			own.coming--
			if err == nil {
				own.ready = append(own.ready, spare)
			}
		})
	}
	return shim
}

func (s *stock) empty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, own := range s.kinds {
		for _, shim := range own.ready {
			shim.discard()
		}
		own.ready = nil
	}
}

func (s *stock) close() {
	s.mu.Lock()
	s.closed = true
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.mu.Unlock()
	s.making.Wait()
	s.empty()
}
