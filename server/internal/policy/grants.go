package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker/cdi"
	"github.com/jobd/jobd/worker/image"
)

const (
	maxMounts  = 64
	maxDevices = 64
	// readOnlySuffix ends an entry of mounts that grants only reading.
	readOnlySuffix = ":ro"
	// noImage is the entry of images that grants none.
	noImage = "none"
)

// ErrNetwork is the [ErrDenied] for a network that the user may not join.
var ErrNetwork = Denied("you may not use that network; an admin allows it with networks")

// MayJoin reports whether the user's jobs may have a network.
func (u User) MayJoin(network jobv1.Network) bool {
	granted := u.GetPolicy().GetNetworks()
	if network == jobv1.Network_NETWORK_NONE || slices.Contains(granted, network) {
		return true
	}
	return u.IsAdmin() && len(granted) == 0
}

// image refuses an image or a root directory that the user may not run.
func (c sandboxCheck) image() error {
	granted := c.user.GetPolicy().GetImages()
	confined := len(granted) > 0 || len(c.user.GetPolicy().GetAllow()) > 0
	if err := c.rootfs(confined); err != nil {
		return err
	}
	name := c.request.GetImage()
	if name == "" {
		return nil
	}
	reference, err := image.Parse(name)
	if err != nil {
		return Invalid("%w", err)
	}
	if reference.Local() && !c.user.IsAdmin() && name != c.pool.Image {
		return Denied("only admins may run an image from the server's files")
	}
	matches := func(pattern string) bool { return pattern != noImage && reference.Matches(pattern) }
	if confined && !slices.ContainsFunc(granted, matches) {
		return Denied("you may not run the image %s; an admin allows it with images", reference)
	}
	return nil
}

func (c sandboxCheck) rootfs(confined bool) error {
	dir := c.request.GetRootfs()
	if dir == "" {
		return nil
	}
	if !c.user.IsAdmin() || confined {
		return Denied("--rootfs is only for admins who have neither allow nor images")
	}
	info, err := os.Stat(dir)
	mayExist := c.policy.forAnyNode() || (err == nil && info.IsDir())
	if !filepath.IsAbs(dir) || !mayExist {
		return Invalid("--rootfs is %.100q, but must be the absolute path of a directory on the server", dir)
	}
	return nil
}

// mounts refuses the mounts that the user has not been granted.
func (c sandboxCheck) mounts() error {
	if len(c.request.GetMounts()) > maxMounts {
		return Invalid("there are more mounts than the limit of %d", maxMounts)
	}
	for _, mount := range c.request.GetMounts() {
		source := mount.GetSource()
		_, granted := c.user.mountGrant(source, mount.GetReadOnly())
		_, grantedToRead := c.user.mountGrant(source, true)
		switch {
		case !filepath.IsAbs(source) || !filepath.IsAbs(mount.GetTarget()):
			return Invalid("the mount of %.100q at %.100q needs two absolute paths", source, mount.GetTarget())
		case !grantedToRead:
			return Denied("you may not mount %.100q; an admin allows it with mounts", source)
		case !granted:
			return Denied("you may mount %.100q only with :ro; an admin changes that with mounts", source)
		}
	}
	return nil
}

// mountGrant returns the entry of mounts that lets the user mount a path. Of several it returns the widest, since
// through that one the user may be able to put a link in the place of the others.
func (u User) mountGrant(source string, readOnly bool) (within string, granted bool) {
	entries := u.GetPolicy().GetMounts()
	for _, entry := range entries {
		path, onlyToRead := strings.CutSuffix(entry, readOnlySuffix)
		path = filepath.Clean(path)
		rest, err := filepath.Rel(path, source)
		covers := err == nil && filepath.IsLocal(rest) && (readOnly || !onlyToRead)
		if covers && (within == "" || len(path) < len(within)) {
			within = path
		}
	}
	return within, within != "" || (len(entries) == 0 && u.IsAdmin())
}

// devices refuses the devices that the user has not been granted, and more GPUs than they may have.
func (c sandboxCheck) devices() error {
	if len(c.request.GetDevices()) > maxDevices {
		return Invalid("there are more devices than the limit of %d", maxDevices)
	}
	for _, name := range c.request.GetDevices() {
		class, err := cdi.Class(name)
		switch {
		case err != nil:
			return err
		case c.policy.Runtimes.CountsAsGPU(class):
			return Invalid("the devices of %s are GPUs, which jobs take turns at; ask for them with --gpus", class)
		case !c.user.mayUseDevice(name, class):
			return Denied("you may not use the device %.200s; an admin allows it with devices", name)
		}
	}

	entry := c.user.GetPolicy()
	unlimited := entry.MaxGpus == nil && (c.user.IsAdmin() || c.request.GetHere() != nil) // which sees all the GPUs anyway
	switch {
	case c.request.GetGpus() < 0:
		return Invalid("the count of GPUs is negative")
	case c.request.GetGpus() > entry.GetMaxGpus() && !unlimited:
		return Denied("the most GPUs that you may ask for is %d; an admin raises that with max_gpus", entry.GetMaxGpus())
	}
	return nil
}

func (u User) mayUseDevice(name, class string) bool {
	granted := u.GetPolicy().GetDevices()
	if len(granted) == 0 {
		return u.IsAdmin()
	}
	return slices.Contains(granted, name) || slices.Contains(granted, class)
}

// validateSandboxKeys is [Users.validate] for the keys that this file applies.
func validateSandboxKeys(p *jobv1.Policy) error {
	for _, pattern := range p.GetImages() {
		if err := image.CheckPattern(pattern); err != nil {
			return fmt.Errorf("in images: %w", err)
		}
	}
	for _, entry := range p.GetMounts() {
		// Any other colon is likelier a slip, such as :RO or a target, than part of a name.
		path := strings.TrimSuffix(entry, readOnlySuffix)
		if !filepath.IsAbs(path) || strings.ContainsAny(path, ":\x00") {
			return fmt.Errorf("%.100q in mounts is not an absolute path with no colon, perhaps followed by :ro", entry)
		}
	}
	for _, entry := range p.GetDevices() {
		name := entry
		if !strings.Contains(entry, "=") {
			name += "=any"
		}
		if _, err := cdi.Class(name); err != nil {
			return fmt.Errorf("%.100q in devices is neither vendor/class=name nor vendor/class", entry)
		}
	}
	if p.GetMaxGpus() < 0 {
		return errors.New("max_gpus is negative")
	}
	return nil
}
