package shim

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// gate is the pair of pipes at which a new container's pid 1 waits for leave to start the job.
type gate struct {
	orders, reports *os.File
	decoder         *json.Decoder
}

func (g *gate) close() { _ = errors.Join(g.orders.Close(), g.reports.Close()) }

// createAtGate starts a new container, and returns once its pid 1 is ready.
func (c *container) createAtGate(stdio sandbox.Stdio) (*gate, error) {
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	reports, theirReports, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	g := &gate{orders: orders, reports: reports, decoder: json.NewDecoder(reports)}
	err = c.create(c.config.Run, []*os.File{stdio.In, stdio.Out, stdio.Err, theirOrders, theirReports})
	err = errors.Join(err, theirOrders.Close(), theirReports.Close())
	if err == nil {
		err = c.awaitReady(g)
	}
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (c *container) awaitReady(g *gate) error {
	if g.decoder.Decode(&control.Report{}) != nil {
		return errors.New("the container's pid 1 did not begin; jobd-shim must be linked statically")
	}
	if c.config.Pids > 0 { // a thread that came after the count would take one of the job's pids
		awaitIdleThreads(int(c.main.Load()))
	}
	return cmp.Or(c.limitPids(), withdrawKey())
}

// openGate lets the job begin, and returns why it could not.
func (c *container) openGate(g *gate, begin func() error) error {
	defer g.close()
	if err := begin(); err != nil {
		return err
	}
	// If pid 1 dies from here on, the job may have run, and how the container ends tells the rest.
	_, _ = g.orders.Write([]byte{'\n'})
	var report control.Report
	if g.decoder.Decode(&report) == nil && report.Exit != nil {
		c.startObstacles = report.Exit.Obstacles
		return report.Exit.StartError
	}
	return nil
}
