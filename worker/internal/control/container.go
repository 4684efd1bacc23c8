package control

import (
	"encoding/json"
	"os"
	"time"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// ContainerName is the directory, within an attempt's, that holds the rest of these. A checkpoint is
// the first four.
const (
	ContainerName = "container"
	ChangesName   = "changes"  // the overlay's upper layer
	InitName      = "init"     // the copy of jobd-shim that is the container's pid 1
	IdentityName  = "identity" // its ids, and its [Key]
	SavedName     = "saved"    // the runtime's image of the processes
	RestoredName  = "restored" // the one that this attempt goes on from
	ScratchName   = "scratch"  // overlayfs's own
)

// The files, in the shim's own mount namespace, by which it and an OCI runtime meet.
const (
	SpecPath    = sandbox.StageDir + "/config.json"
	PidPath     = sandbox.StageDir + "/pid"
	LogPath     = sandbox.StageDir + "/log"  // JSON lines, with "level" and "msg"
	CRIUDir     = sandbox.StageDir + "/criu" // for its logs
	CRIUConfig  = sandbox.StageDir + "/criu.conf"
	RuntimeRoot = sandbox.StageDir + "/state"
)

// Container tells a shim how to drive an OCI runtime.
type Container struct {
	Job    sandbox.Config
	Dir    string // the path of ContainerName
	Layers []string
	// Spec is the OCI spec, to which the shim adds the bind mounts and the maps of ids.
	Spec  json.RawMessage
	Files map[string]string // to be written, by path
	// PlacesItself is whether the runtime puts the container in the job's v2 cgroup, which is all that
	// it sees of that hierarchy. Otherwise the runtime is started in it.
	PlacesItself bool
	// PausesItself is whether a pause is left to the runtime. The cgroup's freezer would interrupt the seccomp
	// notifications by which gVisor drives its processes, and so end the sandbox.
	PausesItself bool
	// Pids, unless it is 0, is a limit to impose once the runtime is out of the way.
	Pids int64

	// These are command lines. Run and Exec pass on the files of an exec, and one more of Exec's stays
	// open while the command lasts. Run and Restore detach and write PidPath. Only one of those two is set.
	Run, Restore, Exec, Pause, Save, Resume []string
}

// The files, in sandbox.GuestDir, by which a shim and its container's pid 1 meet. They are files so
// that a checkpoint holds no connection.
const (
	GuestName = "job"  // a Guest
	SizeName  = "size" // a Size, announced by SIGWINCH
	ExitName  = "exit" // an Exit, which a [Key] has sealed
	KeyName   = "key"  // that key, until pid 1 is ready
	// SignalsName has the latest [ListedSignal]s, oldest first. SIGWINCH announces it too.
	SignalsName = "signals"
	// LingerName is the Exit that holds if the container is killed while it waits for the job's leftover processes.
	LingerName = "linger"
)

// ListedSignal is a signal for a container's pid 1 to send. At, in Unix nanoseconds, tells it from those sent before.
type ListedSignal struct {
	Signal
	At int64 `json:"at"`
	// KillHog, in place of a signal, has the command killed that holds the most memory.
	KillHog bool `json:"kill_hog,omitempty"`
}

// Guest is what a container's pid 1 runs.
type Guest struct {
	Job      sandbox.Config
	Stdin    bool
	Terminal *Size
	// Warm says that this is a stand-in, to be read again once the job may start. Only then does MergeStderr count.
	Warm, MergeStderr bool
}

// ExecOverdue is how long a command may outlast its timeout, or its caller, before its supervisor is given up on.
const ExecOverdue = 10 * time.Second

// The pipes of an exec, which are also the descriptors that a container's pid 1 begins with. Orders
// carries [Order]s, and its end kills the command. Reports carries [Report]s.
const (
	ExecStdin = iota
	ExecStdout
	ExecStderr
	ExecOrders
	ExecReports
	ExecFiles
)

// Pipes holds one side of each of an exec's pipes.
type Pipes [ExecFiles]*os.File

// Close closes them all.
func (p Pipes) Close() {
	for _, pipe := range p {
		_ = pipe.Close()
	}
}

// Report sends a report on the command. It returns no error, since there is nobody else to tell.
func (p Pipes) Report(report Report) {
	_ = json.NewEncoder(p[ExecReports]).Encode(report) //nolint:errchkjson // see above
}

// Stdio returns the command's streams.
func (p Pipes) Stdio() sandbox.Stdio {
	return sandbox.Stdio{In: p[ExecStdin], Out: p[ExecStdout], Err: p[ExecStderr]}
}

// Order is a message to the process that runs an exec. It has one field set, and the first one has Exec.
type Order struct {
	Exec   *Exec `json:"exec,omitempty"`
	Resize *Size `json:"resize,omitempty"`
}

// Exec is a command to run inside a job.
type Exec struct {
	Program  string            `json:"program"`
	Args     []string          `json:"args,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	WorkDir  string            `json:"workdir,omitempty"`
	Allow    []string          `json:"allow"`
	Terminal *Size             `json:"terminal,omitempty"`
	Timeout  time.Duration     `json:"timeout,omitempty"`
}
