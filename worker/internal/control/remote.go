package control

import (
	"encoding/json"
	"time"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// The descriptors that jobd-remote begins with. It is sent a [RemoteJob] and then [RemoteOrder]s, whose
// end kills the job, and answers with [RemoteReport]s. It keeps the attempt's lock for as long as it lives.
const (
	RemoteStdin = 3 + iota
	RemoteStdout
	RemoteStderr
	RemoteOrders
	RemoteReports
	RemoteLock
	RemoteFiles
)

// LingerThreads is how many threads jobd-shim has in a Docker container. The job's pids limit is raised by just so many.
const LingerThreads = 12

// RemoteEnv is all of jobd-remote's environment.
var RemoteEnv = []string{"GOMAXPROCS=2"}

// Remote tells a shim to have jobd-remote run the job on another machine.
type Remote struct {
	Program string
	Job     RemoteJob
}

// RemoteJob has credentials in it, and so is never stored.
type RemoteJob struct {
	Version int
	Runtime string
	Target  json.RawMessage // how to reach the machine, as that runtime has it
	// LostAfter is how long the machine may be out of reach.
	LostAfter time.Duration
	// MaxFetchBytes is how many bytes of files may be fetched from it.
	MaxFetchBytes int64

	Name    string // the attempt's
	Program string // which with an Image may be empty
	Args    []string
	Env     map[string]string // without the variables that name its directories
	WorkDir string            // or empty, for the image's or the job's own

	// These are on this machine.
	Dir    string
	Inputs map[string]string
	Owner  *sandbox.Account // of the files that are fetched; nil keeps our own

	Stdin, MergeStderr bool

	// Linger is how long the processes that outlive the main one may go on working.
	Linger time.Duration
	// Shim is the path of jobd-shim here. A container on a machine of the same kind gets a copy, to wait for those.
	Shim string

	// The rest is for a runtime that has containers.
	Image              string
	Pull, NoEntrypoint bool
	Anonymous          bool   // the pull is made without the pool's logins
	Network            string // none, host or bridge
	CPUs               float64
	MemoryBytes, Pids  int64
}

// RemoteOrder is a step that the shim allows or demands.
type RemoteOrder int

// The orders.
const (
	Begin RemoteOrder = iota + 1 // answers Ready
	Terminate
	Kill
)

// RemoteReport has one field set. Any but Exit, which is the last, may be left out.
type RemoteReport struct {
	Ready   bool  `json:"ready,omitempty"` // nothing has run yet
	Started bool  `json:"started,omitempty"`
	Ended   bool  `json:"ended,omitempty"` // only its output and files are still to come
	Exit    *Exit `json:"exit,omitempty"`
}
