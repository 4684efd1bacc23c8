package worker

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// containerIDs says which of the host's ids an attempt's container has. A checkpoint of the first release has none, since
// its container had no user namespace.
type containerIDs struct {
	UID   int `json:"uid"` // of the job's account
	GID   int `json:"gid"`
	First int `json:"first"` // of the account's block of subordinate ids
}

// assignIDs gives an attempt that runs an image on this host its ids.
func (l *launcher) assignIDs() error {
	isContainer := l.spec.Image != nil && !l.manifest.Can.Remote
	hadNone := l.checkpoint != nil && l.checkpoint.manifest.IDs == nil
	if !isContainer || hadNone {
		return nil
	}
	first, err := l.worker.subordinate.blockOf(l.account.ids)
	if err != nil {
		return &FeatureError{Feature: "a container's user namespace", Cause: err}
	}
	if l.checkpoint != nil && l.checkpoint.manifest.IDs.First != first {
		return fmt.Errorf("%w: %v ran with other subordinate ids than its account now has", ErrInvalid, l.checkpoint.id)
	}
	l.manifest.IDs = &containerIDs{UID: l.account.ids.UID, GID: l.account.ids.GID, First: first}
	return nil
}

// sandboxImage returns what the shim needs of the image besides its layers, or nil if the attempt has no [containerIDs].
func (l *launcher) sandboxImage() *sandbox.Image {
	if l.manifest.IDs == nil {
		return nil
	}
	image := l.spec.Image
	stop, _ := parseStopSignal(image.StopSignal) // the spec has been checked
	return &sandbox.Image{
		User:       cmp.Or(l.spec.User, image.User),
		WorkDir:    filepath.Join("/", image.WorkDir),
		StopSignal: stop,
		FirstID:    l.manifest.IDs.First,
	}
}

// validateImageUser checks the user that a job has in its image, and the image's stop signal.
func (s *Spec) validateImageUser() error {
	if _, err := parseStopSignal(s.Image.StopSignal); err != nil {
		return err
	}
	user := cmp.Or(s.User, s.Image.User)
	if user == "" {
		return nil
	}
	return sandbox.CheckUser(user)
}

// The real-time signals, as C libraries number them.
const (
	firstRealTime = 34
	lastRealTime  = 64
)

// parseStopSignal reads a signal as a Dockerfile has it: SIGQUIT, QUIT, 3 or SIGRTMIN+3. It returns 0 for "".
func parseStopSignal(text string) (unix.Signal, error) {
	if text == "" {
		return 0, nil
	}
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if signal := unix.SignalNum("SIG" + name); signal != 0 {
		return signal, nil
	}
	base := 0
	for prefix, number := range map[string]int{"RTMIN": firstRealTime, "RTMAX": lastRealTime} {
		if offset, has := strings.CutPrefix(name, prefix); has {
			base = number
			name = cmp.Or(offset, "0")
		}
	}
	offset, err := strconv.Atoi(name)
	number := base + offset
	if err != nil || number < 1 || number > lastRealTime {
		return 0, fmt.Errorf("its image's STOPSIGNAL %.40q is not a signal", text)
	}
	return unix.Signal(number), nil
}

// reclaimResults does for an attempt whose shim has vanished what that does at the end: it gives the job's account what the
// image's other users have left in its directory. The attempt's processes must be gone.
func reclaimResults(a *Attempt) error {
	ids := a.manifest.IDs
	if ids == nil {
		return nil
	}
	dir, err := os.Open(a.Dir())
	if err != nil {
		return err
	}
	defer dir.Close()
	return sandbox.Reclaim(dir, &sandbox.Account{UID: ids.UID, GID: ids.GID}, ids.First)
}
