// Package cdi finds devices by their names in the Container Device Interface, such as
// "nvidia.com/gpu=0", and turns what their spec files ask for into [worker.Devices].
package cdi

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	specs "tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"

	"github.com/jobd/jobd/worker"
)

const maxName = 256

// Registry is a host's spec files. It reads them at each call, so it sees changes, and it may be
// used from many goroutines.
type Registry struct{ dirs []string }

// Open returns the registry of some directories, by default /etc/cdi and /var/run/cdi. They need not
// exist. A device in a later one hides that of the same name in an earlier one.
func Open(specDirs ...string) *Registry {
	if len(specDirs) == 0 {
		specDirs = specs.DefaultSpecDirs
	}
	return &Registry{slices.Clone(specDirs)}
}

func (r *Registry) read() *specs.Cache {
	cache, _ := specs.NewCache(specs.WithSpecDirs(r.dirs...), specs.WithAutoRefresh(false)) // the cache keeps its errors; see Problems
	return cache
}

// Resolve returns all that a job needs in order to use the named devices. Its error wraps
// [worker.ErrInvalid] for a malformed name, and [worker.ErrUnsupported] for a device that is unknown,
// is missing, or needs what a job cannot be given.
func (r *Registry) Resolve(names ...string) (worker.Devices, error) {
	if len(names) == 0 {
		return worker.Devices{}, nil
	}
	for _, name := range names {
		if _, err := Class(name); err != nil {
			return worker.Devices{}, err
		}
	}
	cache := r.read()
	var known []string
	for _, name := range names {
		if cache.GetDevice(name) == nil {
			return worker.Devices{}, fmt.Errorf("%w the device %s: no valid CDI spec in %s defines it", worker.ErrUnsupported, name, strings.Join(r.dirs, " or "))
		}
		if !slices.Contains(known, name) {
			known = append(known, name)
		}
	}
	// The library merges the edits and fills in what they leave to the host only as it applies them.
	edited := &oci.Spec{
		Process: &oci.Process{},
		Hooks:   &oci.Hooks{},
		Linux:   &oci.Linux{Resources: &oci.LinuxResources{}},
	}
	var devices worker.Devices
	_, err := cache.InjectDevices(edited, known...)
	if err == nil {
		devices, err = devicesIn(edited)
	}
	if err != nil {
		return worker.Devices{}, fmt.Errorf("%w the device %s: %w", worker.ErrUnsupported, strings.Join(known, " with "), err)
	}
	return devices, nil
}

// GPUs returns one name for each physical GPU, in order. Vendors number those; their other names
// stand for the same ones again, for parts of them, or for all.
func (r *Registry) GPUs() []string {
	gpus := slices.DeleteFunc(r.read().ListDevices(), func(device string) bool {
		class, name, _ := strings.Cut(device, "=")
		isGPU := class == "nvidia.com/gpu" || class == "amd.com/gpu"
		isNumbered := strings.Trim(name, "0123456789") == ""
		return !isGPU || !isNumbered
	})
	slices.SortFunc(gpus, func(a, b string) int {
		classA, _, _ := strings.Cut(a, "=")
		classB, _, _ := strings.Cut(b, "=")
		return cmp.Or(cmp.Compare(classA, classB), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
	return gpus
}

// Problems tells of the spec files that do not load, in a line each.
func (r *Registry) Problems() (problems []string) {
	for _, dir := range r.dirs {
		// The library says nothing of a directory that it cannot read.
		_, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			problems = append(problems, err.Error())
		}
	}
	for path, errs := range r.read().GetErrors() {
		problems = append(problems, path+": "+strings.Join(strings.Fields(errors.Join(errs...).Error()), " "))
	}
	slices.Sort(problems)
	return problems
}

// Class returns "vendor/class" of "vendor/class=name". Its error wraps [worker.ErrInvalid].
func Class(name string) (string, error) {
	if len(name) > maxName {
		return "", fmt.Errorf("%w: a device's name is longer than the limit of %d bytes", worker.ErrInvalid, maxName)
	}
	vendor, class, _, err := parser.ParseQualifiedName(name)
	if err != nil {
		return "", fmt.Errorf("%w: the device %q is not a CDI name, such as vendor.com/class=name", worker.ErrInvalid, name)
	}
	return vendor + "/" + class, nil
}
