package shim

import (
	"encoding/json"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// remote starts jobd-remote, which stands for a job on another machine.
type remote struct {
	*shim
	config *control.Remote
	lock   *os.File

	orders  chan control.RemoteOrder // has room for each once
	ordered [control.Kill + 1]sync.Once
	ended   atomic.Bool
	hearing sync.WaitGroup
	told    *control.Exit // belongs to whoever reads the reports
}

var errNotStarted = errors.New("jobd-remote ended before the job began")

func (r *remote) prepare(*cgroup.Paths) error {
	r.orders = make(chan control.RemoteOrder, control.Kill)
	r.job.relay = r.press
	r.job.finishing = r.finishing
	return nil
}

func (r *remote) order(order control.RemoteOrder) {
	r.ordered[order].Do(func() { r.orders <- order })
}

// press lets the output pass a holding reader, since the job's end comes behind that.
func (r *remote) press(order control.RemoteOrder) {
	r.spool.stopWaiting()
	r.order(order)
}

func (r *remote) finishing() bool {
	ended := r.ended.Load()
	if ended {
		r.spool.stopWaiting()
	}
	return ended
}

func (r *remote) start(stdio sandbox.Stdio, begin func() error) (int, error) {
	pid, reports, err := r.fork(stdio)
	if err != nil {
		return 0, err
	}
	if !r.hear(reports).Ready {
		return 0, errNotStarted
	}
	if err := begin(); err != nil {
		return 0, err
	}
	// From here on the job may have run, unless the report says that it could not.
	r.order(control.Begin)
	if r.hear(reports).Exit != nil && r.told.StartError != nil {
		return 0, errNotStarted
	}
	r.hearing.Go(func() {
		for r.hear(reports).Ended {
			r.ended.Store(true)
		}
	})
	return pid, nil
}

func (r *remote) hear(reports *json.Decoder) (report control.RemoteReport) {
	if reports.Decode(&report) == nil && report.Exit != nil {
		r.told = report.Exit
	}
	return report
}

func (r *remote) fork(stdio sandbox.Stdio) (pid int, _ *json.Decoder, err error) {
	if stdio.In == nil {
		stdio.In = os.Stdin // which is /dev/null
	}
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer theirOrders.Close()
	reports, theirReports, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer theirReports.Close()
	files := [control.RemoteFiles]*os.File{
		control.RemoteStdin:   stdio.In,
		control.RemoteStdout:  stdio.Out,
		control.RemoteStderr:  stdio.Err,
		control.RemoteOrders:  theirOrders,
		control.RemoteReports: theirReports,
		control.RemoteLock:    r.lock,
	}
	pid, err = sandbox.StartTool([]string{r.config.Program}, []string{"GOMAXPROCS=2"}, files[:], cgroup.Entry{})
	if err != nil {
		return 0, nil, err
	}
	go func() { // it ends with the shim
		encoder := json.NewEncoder(orders)
		for err := encoder.Encode(r.config.Job); err == nil; {
			err = encoder.Encode(<-r.orders)
		}
	}()
	return pid, json.NewDecoder(reports), nil
}

func (r *remote) conclude(exit *control.Exit, _ bool) {
	r.hearing.Wait()
	if r.told != nil {
		*exit = *r.told
	} else if exit.StartError == nil {
		*exit = control.Exit{Lost: true, Vanished: "jobd-remote, which followed it, vanished"}
	}
}

func (*remote) terminal() (sandbox.Stdio, error) { return sandbox.Stdio{}, errors.ErrUnsupported }
func (*remote) exec(files control.Pipes)         { files.Close() }
func (*remote) save() error                      { return errors.ErrUnsupported }
