// Package config defines the server's settings. A flag outranks its environment variable, which
// outranks the file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker"
)

// Settings are the flags of jobd serve. Each is also a key of the file, with _ for -. Those
// marked restart are not reloaded.
type Settings struct {
	Host       string `toml:"host" restart:"" default:"127.0.0.1" help:"Address to listen on; 0.0.0.0 is all of them."`
	Port       uint16 `toml:"port" restart:"" default:"8080" help:"Port to listen on; 0 picks a free one."`
	StateDir   string `toml:"state_dir" restart:"" placeholder:"DIR" help:"Holds jobs, output and certificates (default: /var/lib/jobd for root, else $$XDG_STATE_HOME/jobd)."`
	OnShutdown string `toml:"on_shutdown" default:"stop" placeholder:"stop|keep" help:"At SIGINT or SIGTERM, stop running jobs (the default), or keep them for the next start."`
	Debug      bool   `toml:"debug" restart:"" help:"Log every request and change of state."`
	Echo       bool   `toml:"echo" restart:"" help:"Copy all job output to stdout, marked by job and stream."`
	NoTrace    bool   `toml:"no_trace" restart:"" help:"Load no eBPF programs, and so keep no trace and count no network bytes."`

	CgroupParent string `toml:"cgroup_parent" restart:"" placeholder:"CGROUP" help:"An existing cgroup to put jobs beneath, such as /jobs.slice (default: jobd's own)."`

	SystemPaths []string `toml:"system_paths" restart:"" placeholder:"PATH" help:"More that a job with --files system may read, such as a toolchain in /opt."`

	Allow       []string `toml:"allow" sep:"none" placeholder:"NAME:/PATH:/PATH" help:"The only programs and directories that a user may run. One with no role becomes an operator."`
	AllowOrigin []string `toml:"allow_origin" placeholder:"https://HOST" help:"A web origin whose pages may call this server with their visitor's certificate."`

	PublicURL string `toml:"public_url" name:"public-url" placeholder:"https://HOST:PORT" help:"Where users open the dashboard, for the links in notifications (default: where it listens, or the host's name)."`
	SecretKey string `toml:"secret_key" restart:"" placeholder:"FILE" help:"The key that users' secrets are encrypted with (default: secrets.key in the state directory)."`

	Socket      string   `toml:"socket" restart:"" group:"Local accounts" placeholder:"PATH" help:"The unix socket on which they call with no certificate, or none (default: /run/jobd/jobd.sock for root, else jobd.sock in the state directory)."`
	LocalGroups []string `toml:"local_groups" group:"Local accounts" placeholder:"GROUP" help:"The Unix groups whose members are operators there, or none (default: jobd)."`
	Personal    bool     `toml:"personal" restart:"" group:"Local accounts" help:"Serve only this account, on the socket alone, and set no limits on all jobs together. jobc add starts such a server."`
	Unconfined  bool     `toml:"unconfined" group:"Local accounts" help:"Without root or user namespaces, run the jobs that need a sandbox without one, rather than refuse them."`

	ServerCert string `toml:"server_cert" restart:"" group:"Your own certificates (all three or none)" placeholder:"FILE" help:"The server's certificate, with any intermediates."`
	ServerKey  string `toml:"server_key" restart:"" group:"Your own certificates (all three or none)" placeholder:"FILE" help:"Its key."`
	CACert     string `toml:"ca_cert" restart:"" name:"ca-cert" group:"Your own certificates (all three or none)" placeholder:"FILE" help:"The authorities of client certificates."`

	CPUMaxPercent float64    `toml:"cpu_max_percent" group:"Each job's defaults (0 is unlimited)" default:"100" help:"CPU time; 100 is one core."`
	MemoryMaxMB   Mebibytes  `toml:"memory_max_mb" group:"Each job's defaults (0 is unlimited)" default:"512" help:"Memory, in MiB."`
	IOMaxMBPS     float64    `toml:"io_max_mbps" name:"io-max-mbps" group:"Each job's defaults (0 is unlimited)" default:"0" help:"Disk reads and writes, each, in MiB a second."`
	PidsMax       uint32     `toml:"pids_max" group:"Each job's defaults (0 is unlimited)" default:"1024" help:"Processes and threads."`
	OutputLimit   StrictSize `toml:"output_limit" group:"Each job's defaults (0 is unlimited)" default:"1G" help:"How much of the latest output is kept."`
	DiskLimit     StrictSize `toml:"disk_limit" group:"Each job's defaults (0 is unlimited)" default:"0" help:"What it may keep in its directory, its /tmp and its image."`
	RunAs         string     `toml:"run_as" group:"Each job's defaults (0 is unlimited)" placeholder:"ACCOUNT" help:"The one Unix account to run as (default: nobody, with a uid for each user but admins)."`

	Runtime          string         `toml:"runtime" group:"Containers" placeholder:"NAME" help:"The runtime of each pool that names none: process (the default), runc or gvisor."`
	Runc             string         `toml:"runc" restart:"" group:"Containers" placeholder:"FILE" help:"The runc program (default: on PATH)."`
	Runsc            string         `toml:"runsc" restart:"" group:"Containers" placeholder:"FILE" help:"gVisor's runsc program (default: on PATH)."`
	GVisorPlatform   string         `toml:"gvisor_platform" restart:"" name:"gvisor-platform" group:"Containers" placeholder:"NAME" help:"Such as systrap or kvm (default: runsc's own)."`
	GVisorRoot       string         `toml:"gvisor_root" restart:"" name:"gvisor-root" group:"Containers" placeholder:"DIR" help:"Where runsc keeps its state (default: with each job's)."`
	ImageCache       StrictSize     `toml:"image_cache" restart:"" group:"Containers" default:"20G" help:"How much of unpacked images is kept; 0 is unlimited."`
	SubordinateIDs   UIDRange       `toml:"subordinate_ids" restart:"" name:"subordinate-ids" group:"Containers" default:"2001000000-2146999999" help:"Unused uids and gids, of which each account gets 65,536 for its images' other users."`
	PullRetry        StrictDuration `toml:"pull_retry" group:"Containers" default:"2m" help:"How long a job waits for a registry that cannot be reached."`
	InsecureRegistry []string       `toml:"insecure_registry" restart:"" group:"Containers" placeholder:"HOST:PORT" help:"A registry that is reached by plain HTTP."`

	CNIConfig    string       `toml:"cni_config" restart:"" name:"cni-config" group:"Networks and devices" placeholder:"FILE" help:"A CNI conflist for --network bridge (default: a bridge with NAT)."`
	CNIPlugins   []string     `toml:"cni_plugins" restart:"" name:"cni-plugins" group:"Networks and devices" placeholder:"DIR" help:"Where the CNI plugins are (default: the usual places)."`
	BridgeSubnet netip.Prefix `toml:"bridge_subnet" restart:"" group:"Networks and devices" placeholder:"CIDR" help:"The addresses of the default bridge."`
	BridgeAllow  []string     `toml:"bridge_allow" restart:"" group:"Networks and devices" placeholder:"host[:PORT]|CIDR[:PORT]" help:"What bridged jobs may connect to of the host's own addresses, and of link-local ones."`
	CDIDir       []string     `toml:"cdi_dir" restart:"" name:"cdi-dir" group:"Networks and devices" placeholder:"DIR" help:"Where the CDI specs are (default: /etc/cdi and /var/run/cdi)."`
	GPUs         []string     `toml:"gpus" name:"gpus" group:"Networks and devices" placeholder:"VENDOR/CLASS=NAME" help:"The CDI devices that a job's --gpus counts (default: NVIDIA's and AMD's)."`

	TotalCPUs   float64 `toml:"total_cpus" restart:"" name:"total-cpus" group:"All jobs together (0 is unlimited)" default:"0" help:"Cores' worth of CPU time."`
	TotalMemory *Size   `toml:"total_memory" restart:"" group:"All jobs together (0 is unlimited)" placeholder:"SIZE" help:"Memory (default: 90% of the host's)."`
	TotalPids   *uint32 `toml:"total_pids" restart:"" group:"All jobs together (0 is unlimited)" placeholder:"N" help:"Processes and threads (default: half of what the kernel allows)."`

	ShareHalfLife StrictDuration `toml:"share_half_life" group:"Between users" default:"1d" help:"How fast a user's past use stops counting against their turns."`
	PrivateUIDs   UIDRange       `toml:"private_uids" name:"private-uids" group:"Between users" default:"1900000000-1999999999" help:"Where the uids come from that users' jobs get to themselves."`

	Retention   StrictDuration `toml:"retention" group:"What is stored (0 is unlimited)" default:"0" help:"How long a job is kept once it has ended, such as 12h or 30d."`
	TotalOutput *StrictSize    `toml:"total_output" group:"What is stored (0 is unlimited)" placeholder:"SIZE" help:"All jobs' output together (default: half of the disk)."`
	MaxUpload   StrictSize     `toml:"max_upload" group:"What is stored (0 is unlimited)" default:"10G" help:"The input files that one user has sent and not yet given to a job."`

	Database  string   `toml:"database" restart:"" group:"A cluster" placeholder:"postgres://..." help:"The PostgreSQL database that all the nodes share (default: SQLite, in the state directory)."`
	NodeName  string   `toml:"node_name" restart:"" group:"A cluster" placeholder:"NAME" help:"This node's name (default: the host's)."`
	Advertise string   `toml:"advertise" restart:"" group:"A cluster" placeholder:"HOST:PORT" help:"Where the other nodes reach this one (default: where it listens, or the host's name)."`
	Archive   string   `toml:"archive" restart:"" group:"A cluster" placeholder:"URL" help:"A directory that all the nodes share, or s3://BUCKET, for inputs and for finished output and files."`
	Lease     Duration `toml:"lease" restart:"" group:"A cluster" default:"1m" help:"How long this node may be out of touch before its rerun jobs start elsewhere."`
	NoWorker  bool     `toml:"no_worker" restart:"" group:"A cluster" help:"Only serve the API."`
	NodePools []string `toml:"node_pools" group:"A cluster" placeholder:"POOL" help:"The pools whose jobs this node runs (default: all)."`
	Label     []string `toml:"label" group:"A cluster" placeholder:"NAME=VALUE" help:"Something that a job's --require can ask for."`

	MaxConnections     uint32 `toml:"max_connections" group:"The port" default:"10000" help:"Open connections."`
	MaxUserConnections uint32 `toml:"max_user_connections" group:"The port" default:"2048" help:"Open connections of one user."`
	MaxUserStreams     uint32 `toml:"max_user_streams" group:"The port" default:"4096" help:"Open streams and waits of one user and, apart from those, other calls."`
	MaxUserQueued      uint32 `toml:"max_user_queued" group:"The port" default:"200000" help:"Queued jobs of one user."`
}

// Config is the settings, with the tables that only the file has.
type Config struct {
	Settings
	Users  map[string]Entry       `toml:"users"`
	Groups map[string]Entry       `toml:"groups"`
	Pools  map[string]Pool        `toml:"pools"`
	Notify map[string]Destination `toml:"notify"`

	// Warnings says what is unsafe about the file.
	Warnings []string `toml:"-"`
}

// Limits returns each job's default limits.
func (s *Settings) Limits() worker.Limits {
	return worker.Limits{
		CPUs:             s.CPUMaxPercent / 100,
		MemoryBytes:      int64(s.MemoryMaxMB) << 20,
		IOBytesPerSecond: int64(math.Ceil(s.IOMaxMBPS * (1 << 20))),
		Pids:             int64(s.PidsMax),
		OutputBytes:      int64(s.OutputLimit),
		DiskBytes:        int64(s.DiskLimit),
	}
}

// Totals returns the limits of all jobs together.
func (s *Settings) Totals() worker.Totals {
	totals := worker.Totals{
		CPUs:        s.TotalCPUs,
		MemoryBytes: hostMemory() / 10 * 9,
		Pids:        min(sysctl("pid_max"), sysctl("threads-max")) / 2,
	}
	if s.Personal {
		totals = worker.Totals{CPUs: s.TotalCPUs}
	}
	if s.TotalMemory != nil {
		totals.MemoryBytes = int64(*s.TotalMemory)
	}
	if s.TotalPids != nil {
		totals.Pids = int64(*s.TotalPids)
	}
	return totals
}

// Capacity returns what all jobs together can reserve.
func (s *Settings) Capacity() worker.Totals {
	totals := s.Totals()
	return worker.Totals{
		CPUs:        cmp.Or(totals.CPUs, float64(runtime.NumCPU())),
		MemoryBytes: cmp.Or(totals.MemoryBytes, hostMemory()),
	}
}

// OutputCap returns how much output all jobs together may store.
func (s *Settings) OutputCap() (int64, error) {
	if s.TotalOutput != nil {
		return int64(*s.TotalOutput), nil
	}
	var disk unix.Statfs_t
	err := unix.Statfs(s.StateDir, &disk)
	return int64(disk.Blocks) * disk.Bsize / 2, err
}

func hostMemory() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it cannot fail
	return int64(host.Totalram) * int64(host.Unit)
}

func sysctl(name string) int64 {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return n // 0, and so no limit, if it is hidden
}

// complete checks the settings, and fills in those whose defaults depend on the caller.
func (c *Config) complete() (err error) {
	c.OnShutdown = strings.ToLower(c.OnShutdown)
	switch {
	case c.OnShutdown != "stop" && c.OnShutdown != "keep":
		return fmt.Errorf("--on-shutdown is %q, but must be stop or keep", c.OnShutdown)
	case (c.ServerCert == "") != (c.ServerKey == "") || (c.ServerCert == "") != (c.CACert == ""):
		return errors.New("--server-cert, --server-key and --ca-cert go together")
	case min(c.MaxConnections, c.MaxUserConnections, c.MaxUserStreams, c.MaxUserQueued) == 0:
		return errors.New("the port's limits (--max-connections and the like) must be at least 1")
	case time.Duration(c.ShareHalfLife) < time.Second:
		return errors.New("--share-half-life must be at least 1s")
	}
	if err := cmp.Or(c.checkSubordinateIDs(), c.completeRuntimes(), c.completePools(), c.completeUsers(), c.completeOrigins(), c.completeCluster(), c.completeLocal(),
		c.completePublicURL()); err != nil {
		return err
	}
	if c.StateDir == "" {
		c.StateDir, err = defaultStateDir()
		if err != nil {
			return fmt.Errorf("give --state-dir, since %w", err)
		}
	}
	c.StateDir, err = filepath.Abs(c.StateDir)
	c.SecretKey = cmp.Or(c.SecretKey, filepath.Join(c.StateDir, "secrets.key"))
	return err
}

// completeUsers checks the entries, and lays each --allow over its user's.
func (c *Config) completeUsers() error {
	for kind, entries := range map[string]map[string]Entry{"users": c.Users, "groups": c.Groups} {
		for name, entry := range entries {
			if err := entry.check(); err != nil {
				return fmt.Errorf("%s.%q: %w", kind, name, err)
			}
		}
	}
	for _, flag := range c.Allow {
		name, paths, err := parseAllow(flag)
		if err != nil {
			return err
		}
		entry, inFile := c.Users[name]
		if !entry.Flagged { // a flag outranks the file
			entry.Allow = nil
			entry.FlagOnly = !inFile
		}
		entry.Allow = append(entry.Allow, paths...)
		entry.Flagged = true
		c.Users[name] = entry
	}
	return nil
}

// defaultPorts has the port that a browser leaves out of an origin, by scheme.
var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// completeOrigins spells each origin as a browser would.
func (c *Config) completeOrigins() error {
	given := c.AllowOrigin
	c.AllowOrigin = nil
	for _, origin := range given {
		origin = strings.TrimSuffix(strings.ToLower(origin), "/")
		parsed, err := url.Parse(origin)
		exact := err == nil && origin == parsed.Scheme+"://"+parsed.Host && !strings.Contains(origin, "*")
		if !exact || defaultPorts[parsed.Scheme] == "" {
			return fmt.Errorf("--allow-origin is %q, but must be one exact origin, such as https://app.example.com", origin)
		}
		c.AllowOrigin = append(c.AllowOrigin, strings.TrimSuffix(origin, defaultPorts[parsed.Scheme]))
	}
	return nil
}

// SystemStateDir is the default state directory for root.
const SystemStateDir = "/var/lib/jobd"

func defaultStateDir() (string, error) {
	if os.Geteuid() == 0 {
		return SystemStateDir, nil
	}
	if state := os.Getenv("XDG_STATE_HOME"); state != "" {
		return filepath.Join(state, "jobd"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local/state/jobd"), err
}
