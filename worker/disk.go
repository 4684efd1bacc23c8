package worker

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/docker/go-units"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/diskuse"
)

// Disk is how the filesystem of [Config.Dir] stands, as a job's account sees it.
type Disk struct {
	Bytes, FreeBytes int64
	// Inodes is 0 on a filesystem that has no fixed number.
	Inodes, FreeInodes int64
	// Low is set well before any attempt is stopped for filling the disk. Full is set once none should be started.
	Low, Full bool
	// Fillers names the groups whose attempts have been filling the disk, and should not be started until there is room again.
	Fillers []string
}

// Warning says in a sentence what is running out, or is empty unless the disk is Low.
func (d Disk) Warning() string {
	if !d.Low {
		return ""
	}
	thing := "space"
	percent := d.FreeBytes * 100 / max(1, d.Bytes)
	bytesAlone := diskuse.Space{Size: diskuse.Amount{Bytes: d.Bytes}, Free: diskuse.Amount{Bytes: d.FreeBytes}}
	inodePercent := d.FreeInodes * 100 / max(1, d.Inodes)
	if d.Inodes > 0 && (inodePercent < percent || !bytesAlone.IsNearlyLow()) {
		thing = "inodes"
		percent = inodePercent
	}
	text := fmt.Sprintf("the disk has %d%% of its %s left for jobs", percent, thing)
	switch {
	case d.Full:
		return text + ", so none starts"
	case len(d.Fillers) > 0:
		return text + ", and those of the users who were filling it wait"
	}
	return text
}

// Disk returns how the disk stood at the last look, at most a second ago.
func (w *Worker) Disk() Disk { return *w.disk.latest.Load() }

// LimitDisk bounds what the running attempts of some groups keep together, with their output. Past its group's limit,
// an attempt that grows ends as [OutOfDisk]. Each call replaces all the limits of the last.
func (w *Worker) LimitDisk(byGroup map[string]int64) {
	w.disk.mu.Lock()
	defer w.disk.mu.Unlock()
	if !maps.Equal(w.disk.groupLimits, byGroup) {
		w.disk.groupLimits = maps.Clone(byGroup)
		w.disk.wake()
	}
}

// DiskByGroup returns what the running attempts of each group keep, with their output, as last measured.
func (w *Worker) DiskByGroup() map[string]int64 {
	w.disk.mu.Lock()
	defer w.disk.mu.Unlock()
	return w.disk.keptByGroup()
}

// diskRecord is what the worker adds to an attempt's record about its use of the disk.
type diskRecord struct {
	// Kept is the size of what it has left: its directory, and any checkpoint.
	Kept int64 `json:"kept,omitempty"`
	// Fault says why it ran out of disk, if so. It completes a sentence about the job.
	Fault string `json:"fault,omitempty"`
}

func describeBytes(bytes int64) string { return units.BytesSize(float64(bytes)) }

func overLimit(limit int64) string { return "passed its disk limit of " + describeBytes(limit) }

// scratchDirs returns the directories, besides JOB_DIR, that an attempt can write to and that count toward its limit.
func (a *Attempt) scratchDirs() []string {
	var dirs []string
	if a.manifest.TmpOnDisk {
		dirs = slices.Collect(maps.Values(tmpDirs(a.home)))
	}
	if a.manifest.Can.Images {
		dirs = append(dirs, filepath.Join(containerDir(a.home), control.ChangesName))
	}
	return dirs
}

// measureEnded measures an attempt whose processes are gone. It returns what stays on disk, and whether the attempt
// had passed its limit.
func measureEnded(a *Attempt, checkpointed bool) (left diskuse.Amount, over bool) {
	var m diskuse.Measurement
	m.AddTree(a.Dir())
	left = m.Kept
	limit := a.manifest.DiskLimit
	if limit > 0 || checkpointed {
		for _, dir := range a.scratchDirs() {
			m.AddTree(dir)
		}
	}
	if checkpointed {
		m.AddTree(filepath.Join(containerDir(a.home), control.SavedName))
		return m.Kept, false
	}
	return left, limit > 0 && m.Kept.Bytes > limit
}
