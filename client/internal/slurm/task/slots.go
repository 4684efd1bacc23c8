package task

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The steps of a job share its CPUs and GPUs through locks on the bytes of one file in its directory. The kernel
// frees those however a step ends. The file's length counts the steps.
const (
	slotsName = "slurm_steps"
	// turnByte is locked by the one step that is looking for slots, so that no two each hold half of what they need.
	turnByte = 0
	firstCPU = 1
	firstGPU = 1 << 20

	slotPollPeriod = 20 * time.Millisecond
)

// gpuVariables are those by which jobd points a job at its GPUs.
var gpuVariables = []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}

// jobGPUs returns the GPUs that this process's job, or its enclosing step, was given.
func jobGPUs() []string {
	for _, name := range gpuVariables {
		if list := os.Getenv(name); list != "" && Number("SLURM_GPUS_ON_NODE") > 0 {
			return strings.Split(list, ",")
		}
	}
	return nil
}

// slots is one step's use of that file.
type slots struct{ file *os.File }

// openSlots returns the step's number, from 0.
func openSlots() (_ slots, step int64, _ error) {
	file, err := os.OpenFile(filepath.Join(os.Getenv(DirVariable), slotsName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return slots{}, 0, err
	}
	if _, err := file.WriteString("."); err != nil {
		return slots{}, 0, err
	}
	length, err := file.Seek(0, io.SeekCurrent)
	return slots{file}, length - 1, err
}

func (s slots) lock(command int, kind int16, offset int) error {
	for {
		err := unix.FcntlFlock(s.file.Fd(), command, &unix.Flock_t{Type: kind, Start: int64(offset), Len: 1})
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// demand is how many of some of the job's resources a step needs.
type demand struct{ first, total, count int }

// take waits until the step has its CPUs and GPUs, and returns the places of those GPUs among the job's.
func (s slots) take(cpus, gpus demand) ([]int, error) {
	if err := s.lock(unix.F_OFD_SETLKW, unix.F_WRLCK, turnByte); err != nil {
		return nil, err
	}
	_, cpuErr := s.await(cpus)
	places, gpuErr := s.await(gpus)
	return places, errors.Join(cpuErr, gpuErr, s.lock(unix.F_OFD_SETLK, unix.F_UNLCK, turnByte))
}

func (s slots) await(d demand) (taken []int, _ error) {
	for {
		taken = nil
		for place := 0; place < d.total && len(taken) < d.count; place++ {
			err := s.lock(unix.F_OFD_SETLK, unix.F_WRLCK, d.first+place)
			switch {
			case err == nil:
				taken = append(taken, place)
			case !errors.Is(err, unix.EAGAIN):
				return nil, err
			}
		}
		if len(taken) == d.count {
			return taken, nil
		}
		for _, place := range taken {
			if err := s.lock(unix.F_OFD_SETLK, unix.F_UNLCK, d.first+place); err != nil {
				return nil, err
			}
		}
		time.Sleep(slotPollPeriod)
	}
}
