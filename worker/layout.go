package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/trace"
)

// A worker's directory holds:
//
//	cgroups.json       a treeList
//	init               a copy of jobd-shim, for containers
//	live/ID            a manifest, from before the attempt's cgroup is made until it is removed
//	attempts/ID/
//	  record           a record, and after its room the shim's stderr
//	  control          the shim's socket
//	  output-*         the job's log
//	  trace-*          its journal
//	  usage            a sampleFile
//	  files/           its JOB_DIR, unless the spec gave one
//	  container/       while it runs in one, or for a checkpoint; see [control.ContainerName]
const (
	filesName   = "files"
	samplesName = "usage"
)

func (w *Worker) attemptsDir() string     { return filepath.Join(w.dir, "attempts") }
func (w *Worker) liveDir() string         { return filepath.Join(w.dir, "live") }
func (w *Worker) attemptDir(id ID) string { return filepath.Join(w.attemptsDir(), id.String()) }
func (w *Worker) livePath(id ID) string   { return filepath.Join(w.liveDir(), id.String()) }

// manifest is what a later worker needs in order to adopt an attempt.
type manifest struct {
	Version      int                   `json:"version"`
	ShowsLimits  bool                  `json:"shows_limits,omitempty"` // see [driver.Plan]
	Cgroup       *cgroup.Paths         `json:"cgroup,omitempty"`
	MemoryLimits [control.Levels]int64 `json:"memory_limits"`
	Dir          string                `json:"dir,omitempty"`
	Stdin        bool                  `json:"stdin,omitempty"`
	Group        string                `json:"group,omitempty"`
	OutputLimit  int64                 `json:"output_limit,omitempty"`
	Timeout      time.Duration         `json:"timeout,omitempty"`
	Runtime      string                `json:"runtime"`
	Can          Capabilities          `json:"can"`
	Image        string                `json:"image,omitempty"`
	Bridged      bool                  `json:"bridged,omitempty"`
	Litter       string                `json:"litter,omitempty"` // see driver.Plan
	Note         string                `json:"note,omitempty"`
	SharesFiles  bool                  `json:"shares_files,omitempty"`
	Confinement  string                `json:"confinement,omitempty"` // if it can be checkpointed
}

// record is all that is known of an attempt. The shim writes its report, and the worker that sees
// the attempt end adds the rest.
type record struct {
	control.Report
	Manifest manifest       `json:"manifest"`
	Trace    trace.Summary  `json:"trace"`
	Network  *trace.Network `json:"network,omitempty"`
}

func (w *Worker) readManifest(id ID) (m manifest, err error) {
	data, err := os.ReadFile(w.livePath(id))
	if err != nil || len(data) == 0 { // if empty, the worker died before it made anything else
		return m, err
	}
	if err := json.Unmarshal(data, &m); err != nil {
		return m, err
	}
	return m, checkVersion(m.Version)
}

var errNewer = errors.New("a newer release wrote it")

func checkVersion(version int) error {
	if version > control.Version {
		return fmt.Errorf("%w, in format version %d", errNewer, version)
	}
	return nil
}
