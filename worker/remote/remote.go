// Package remote has the runtimes that run a job on another machine: [SSH], [WinRM] and [Docker].
//
// The attempt's shim starts the program jobd-remote, which must be beside it or on PATH. That sends the
// job's directory there, reads output and status by offset, and fetches the directory at the end. So a
// link that breaks is mended with nothing lost, and the worker may restart meanwhile.
//
// Unlike a local runtime's, their Probe calls the machine, and starting a job does not repeat it. Probe and this
// package's other calls to a machine also go through jobd-remote, which they look for beside this program and on PATH.
package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/target"
)

// ErrMismatch is in the error of a Probe whose machine has another OS, architecture or shell than [Terms] names.
var ErrMismatch = target.ErrMismatch

// The defaults of [Terms].
const (
	DefaultLostAfter     = 2 * time.Minute
	DefaultMaxFetchBytes = 10 << 30
)

// Terms are what any machine is held to.
type Terms struct {
	_ [0]func() // so that it may gain fields that cannot be compared

	// OS, Arch and Shell, if they are set, are what it must have. The first two are as Go or uname
	// spells them. The shell is sh with [SSH], and powershell with [WinRM].
	OS, Arch, Shell string
	// LostAfter is how long it may be out of reach before a job is [worker.Lost].
	LostAfter time.Duration
	// MaxFetchBytes is how many bytes a job's directory may hold when it is fetched.
	MaxFetchBytes int64
}

// Host is a machine to log in to. It holds credentials, so it prints as its address alone.
type Host struct {
	// Address is a host, with a port unless that is the protocol's usual one.
	Address        string
	User, Password string
	// Key is an SSH private key, in PEM.
	Key []byte
	// HostKeys, each as in an authorized_keys file, and KnownHosts, the path of such a file, are what
	// its SSH key is verified by. One of them is required.
	HostKeys   []string
	KnownHosts string
	// TLS has WinRM use HTTPS, and CA, in PEM, then replaces the system's authorities.
	TLS bool
	CA  []byte
	// Dir is where jobs get their directories. The default is .jobd, in the account's home.
	Dir string
}

func (h Host) String() string { return h.Address }

// GoString implements [fmt.GoStringer].
func (h Host) GoString() string { return h.Address }

func (h Host) with(terms Terms) target.Host {
	return target.Host{
		Address:    h.Address,
		User:       h.User,
		Password:   h.Password,
		Key:        h.Key,
		HostKeys:   h.HostKeys,
		KnownHosts: h.KnownHosts,
		TLS:        h.TLS,
		CA:         h.CA,
		Dir:        h.Dir,
		Want:       terms.platform(),
	}
}

func (t Terms) platform() target.Platform {
	return target.Platform{OS: t.OS, Arch: t.Arch, Shell: t.Shell}
}

// runtime is a [worker.Runtime] whose work is done by jobd-remote.
type runtime struct {
	driver.Sealed
	name    string
	can     worker.Capabilities
	machine any // a target.Host or a target.Engine, as jobd-remote expects for the name
}

func newRuntime(name string, can worker.Capabilities, terms Terms, machine any) worker.Runtime {
	can.Remote = true
	prepare := func(plan *driver.Plan) (err error) {
		job := &plan.Launch.Remote.Job
		job.Runtime = name
		job.LostAfter = cmp.Or(terms.LostAfter, DefaultLostAfter)
		job.MaxFetchBytes = cmp.Or(terms.MaxFetchBytes, DefaultMaxFetchBytes)
		job.Target, err = json.Marshal(machine)
		return err
	}
	return &runtime{Sealed: driver.Seal(prepare), name: name, can: can, machine: machine}
}

func (r *runtime) Name() string                      { return r.name }
func (r *runtime) Capabilities() worker.Capabilities { return r.can }

func (r *runtime) Probe(ctx context.Context) (worker.Health, error) {
	version, err := target.Ask(ctx, target.Query{Runtime: r.name, Question: target.Probe}, r.machine)
	if err != nil {
		return worker.Health{}, &worker.UnavailableError{Runtime: r.name, Cause: err}
	}
	return worker.Health{Version: string(version), Capabilities: r.can}, nil
}

func readFile(ctx context.Context, runtime string, host Host, path string) ([]byte, error) {
	query := target.Query{Runtime: runtime, Question: target.ReadFile, Path: path}
	return target.Ask(ctx, query, host.with(Terms{}))
}
