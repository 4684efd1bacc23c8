package provider

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin/runner"
)

// child is go-plugin's [runner.Runner]. Unlike the usual one, it gives the program a stdin that ends with this
// process, and does not wait for descendants that hold the program's output.
type child struct {
	path      string
	cmd       *exec.Cmd
	cancel    context.CancelFunc
	killed    atomic.Bool
	exited    chan struct{}
	stdout    *io.PipeReader
	socketDir string
	stderr    *relay
}

func newChild(path string, log *slog.Logger) *child {
	ctx, cancel := context.WithCancel(context.Background())
	c := &child{
		path:   path,
		cmd:    exec.CommandContext(ctx, path),
		cancel: cancel,
		exited: make(chan struct{}),
		stderr: &relay{log: log},
	}
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal
	c.cmd.Stderr = c.stderr
	c.cmd.WaitDelay = time.Second
	return c
}

func (c *child) prepare(_ hclog.Logger, model *exec.Cmd, socketDir string) (runner.Runner, error) {
	c.cmd.Env = model.Env
	c.socketDir = socketDir
	return c, nil
}

func (c *child) Start(context.Context) error {
	if _, err := c.cmd.StdinPipe(); err != nil { // cmd holds the other end until it is waited for
		return err
	}
	var stdout *io.PipeWriter
	c.stdout, stdout = io.Pipe()
	c.cmd.Stdout = stdout
	if err := c.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = c.cmd.Wait()
		c.stderr.flush()
		close(c.exited)
		stdout.Close()
	}()
	return nil
}

// kill can come at any time, even before Start.
func (c *child) kill() {
	if !c.killed.Swap(true) {
		c.cancel()
	}
}

func (c *child) doomed() bool {
	select {
	case <-c.exited:
		return true
	default:
		return c.killed.Load()
	}
}

func (c *child) removeSocket() { _ = os.RemoveAll(c.socketDir) }

func (c *child) Kill(context.Context) error {
	c.kill()
	return nil
}

func (c *child) Wait(context.Context) error {
	<-c.exited
	return nil
}

func (c *child) ID() string {
	if c.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(c.cmd.Process.Pid)
}

// Stdout lets go-plugin read the handshake, and drops the rest.
func (c *child) Stdout() io.ReadCloser {
	return io.NopCloser(io.MultiReader(io.LimitReader(c.stdout, 16<<10), drain{c.stdout}))
}

type drain struct{ io.Reader }

func (d drain) Read([]byte) (int, error) {
	_, _ = io.Copy(io.Discard, d.Reader)
	return 0, io.EOF
}

func (c *child) Name() string                  { return c.path }
func (*child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (*child) Diagnose(context.Context) string { return "" }

func (*child) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
