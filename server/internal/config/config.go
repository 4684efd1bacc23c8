// Package config defines the server's settings. A flag outranks its environment variable, which
// outranks the file.
package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"

	"github.com/jobd/jobd/worker"
)

// Settings are the flags of jobd serve. Each is also a key of the file, with _ for -.
type Settings struct {
	Host       string `toml:"host" default:"127.0.0.1" help:"Address to listen on; 0.0.0.0 is all of them."`
	Port       uint16 `toml:"port" default:"8080" help:"Port to listen on; 0 picks a free one."`
	StateDir   string `toml:"state_dir" placeholder:"DIR" help:"Holds jobs, output and certificates (default: /var/lib/jobd for root, else $$XDG_STATE_HOME/jobd)."`
	OnShutdown string `toml:"on_shutdown" default:"stop" placeholder:"stop|keep" help:"At SIGINT or SIGTERM, stop running jobs (the default), or keep them for the next start."`
	Debug      bool   `toml:"debug" help:"Log every request and change of state."`
	Echo       bool   `toml:"echo" help:"Copy all job output to stdout, marked by job and stream."`

	CgroupParent string `toml:"cgroup_parent" placeholder:"CGROUP" help:"An existing cgroup to put jobs beneath, such as /jobs.slice (default: jobd's own)."`

	ServerCert string `toml:"server_cert" group:"Your own certificates (all three or none)" placeholder:"FILE" help:"The server's certificate, with any intermediates."`
	ServerKey  string `toml:"server_key" group:"Your own certificates (all three or none)" placeholder:"FILE" help:"Its key."`
	CACert     string `toml:"ca_cert" name:"ca-cert" group:"Your own certificates (all three or none)" placeholder:"FILE" help:"The authorities of client certificates."`

	CPUMaxPercent float64 `toml:"cpu_max_percent" group:"Each job's defaults (0 is unlimited)" default:"100" help:"CPU time; 100 is one core."`
	MemoryMaxMB   uint32  `toml:"memory_max_mb" group:"Each job's defaults (0 is unlimited)" default:"512" help:"Memory, in MiB."`
	IOMaxMBPS     float64 `toml:"io_max_mbps" name:"io-max-mbps" group:"Each job's defaults (0 is unlimited)" default:"0" help:"Disk reads and writes, each, in MiB a second."`
	PidsMax       uint32  `toml:"pids_max" group:"Each job's defaults (0 is unlimited)" default:"1024" help:"Processes and threads."`
	OutputLimit   Size    `toml:"output_limit" group:"Each job's defaults (0 is unlimited)" default:"1G" help:"How much of the latest output is kept."`
	RunAs         string  `toml:"run_as" group:"Each job's defaults (0 is unlimited)" placeholder:"ACCOUNT" help:"The Unix account to run as (default: nobody)."`
}

// Config is the settings, with the tables that only the file has.
type Config struct {
	Settings
	Pools struct {
		Default Pool `toml:"default"`
	} `toml:"pools"`
}

// Pool is a group of slots for jobs.
type Pool struct {
	Slots   int    `toml:"slots"`
	Runtime string `toml:"runtime"`
}

// Size is a number of bytes, written as 512M, 512MiB or 1.5g.
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	n, err := units.RAMInBytes(string(text))
	if err != nil || n < 0 || n == 0 && strings.ContainsAny(string(text), "123456789") {
		return fmt.Errorf("%q is not a size such as 512M or 1.5G", text)
	}
	*s = Size(n)
	return nil
}

// Limits returns each job's default limits.
func (s *Settings) Limits() worker.Limits {
	return worker.Limits{
		CPUs: s.CPUMaxPercent / 100, MemoryBytes: int64(s.MemoryMaxMB) << 20, IOBytesPerSecond: int64(math.Ceil(s.IOMaxMBPS * (1 << 20))),
		Pids: int64(s.PidsMax), OutputBytes: int64(s.OutputLimit),
	}
}

// complete checks the settings, and fills in those whose defaults depend on the caller.
func (c *Config) complete() (err error) {
	c.OnShutdown = strings.ToLower(c.OnShutdown)
	switch pool := c.Pools.Default; {
	case c.OnShutdown != "stop" && c.OnShutdown != "keep":
		return fmt.Errorf("--on-shutdown is %q, but must be stop or keep", c.OnShutdown)
	case (c.ServerCert == "") != (c.ServerKey == "") || (c.ServerCert == "") != (c.CACert == ""):
		return errors.New("--server-cert, --server-key and --ca-cert go together")
	case pool.Slots < 1:
		return errors.New("pools.default.slots must be at least 1")
	case !strings.EqualFold(pool.Runtime, worker.Process().Name()):
		return fmt.Errorf("pools.default.runtime is %q, but the only runtime is process", pool.Runtime)
	}
	if c.StateDir == "" {
		if c.StateDir, err = defaultStateDir(); err != nil {
			return fmt.Errorf("give --state-dir, since %w", err)
		}
	}
	c.StateDir, err = filepath.Abs(c.StateDir)
	return err
}

func defaultStateDir() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/lib/jobd", nil
	}
	if state := os.Getenv("XDG_STATE_HOME"); state != "" {
		return filepath.Join(state, "jobd"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local/state/jobd"), err
}
