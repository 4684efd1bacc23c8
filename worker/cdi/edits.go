package cdi

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	specs "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/jobd/jobd/worker"
)

// devicesIn returns the edits that were made to an empty spec, or names one that a job cannot have.
func devicesIn(spec *oci.Spec) (worker.Devices, error) {
	devices := worker.Devices{Env: spec.Process.Env, Groups: spec.Process.User.AdditionalGids, Hooks: hooks(spec.Hooks)}
	if spec.Linux.IntelRdt != nil {
		return devices, errors.New("its CDI spec asks for intelRdt, which jobs cannot have")
	}
	if len(spec.Linux.NetDevices) > 0 {
		return devices, errors.New("its CDI spec asks for netDevices, which jobs cannot have")
	}
	for _, device := range spec.Linux.Devices {
		n, err := node(device, spec.Linux.Resources.Devices)
		if err != nil {
			return devices, err
		}
		devices.Nodes = append(devices.Nodes, n)
	}
	for _, m := range spec.Mounts {
		bound, err := mount(m)
		if err != nil {
			return devices, err
		}
		devices.Mounts = append(devices.Mounts, bound)
	}
	return devices, nil
}

// node gives a job the access that both the device's rules and its mode allow its owner.
func node(device oci.LinuxDevice, rules []oci.LinuxDeviceCgroup) (worker.DeviceNode, error) {
	if device.Type != "b" && device.Type != "c" {
		return worker.DeviceNode{}, fmt.Errorf("its CDI spec asks for %q of the type %q, and jobs can have only b and c", device.Path, device.Type)
	}
	if device.Major >= 1<<12 || device.Minor >= 1<<20 { // the kernel would cut them down to another device's
		return worker.DeviceNode{}, fmt.Errorf("its CDI spec gives %q the numbers %d:%d, which no device has", device.Path, device.Major, device.Minor)
	}
	var permissions fs.FileMode
	for _, rule := range rules {
		if rule.Type != device.Type || *rule.Major != device.Major || *rule.Minor != device.Minor {
			continue
		}
		if strings.Contains(rule.Access, "r") {
			permissions |= 0o400
		}
		if strings.Contains(rule.Access, "w") {
			permissions |= 0o200
		}
	}
	if device.FileMode != nil {
		permissions &= *device.FileMode
	}
	return worker.DeviceNode{
		Path:        device.Path,
		Block:       device.Type == "b",
		Major:       uint32(device.Major),
		Minor:       uint32(device.Minor),
		Permissions: permissions,
	}, nil
}

// mount converts one of a CDI spec's mounts, and refuses what a plain bind mount cannot give.
func mount(m oci.Mount) (worker.Mount, error) {
	bound := worker.Mount{Source: m.Source, Target: m.Destination}
	if m.Type != "" && m.Type != "bind" && m.Type != "none" {
		return bound, fmt.Errorf("its CDI spec asks for a mount of the type %q at %q, and jobs can have only bind mounts", m.Type, m.Destination)
	}
	for _, option := range m.Options {
		switch option {
		case "ro", "rro":
			bound.ReadOnly = true
		case "rw":
			bound.ReadOnly = false
		case "bind", "rbind", "private", "rprivate", "nosuid", "nodev":
		case "noexec": // NVIDIA's sockets have it. It would stop nothing, since a job can run a copy.
		default:
			return bound, fmt.Errorf("its CDI spec asks for the option %q on the mount at %q, which jobs cannot have", option, m.Destination)
		}
	}
	return bound, nil
}

// hooks lists a CDI spec's hooks, each with its stage.
func hooks(all *oci.Hooks) (list []worker.Hook) {
	add := func(stage string, hooks []oci.Hook) {
		for _, h := range hooks {
			hook := worker.Hook{Stage: stage, Path: h.Path, Args: h.Args, Env: h.Env}
			if h.Timeout != nil {
				hook.TimeoutSeconds = *h.Timeout
			}
			list = append(list, hook)
		}
	}
	add(specs.PrestartHook, all.Prestart) //nolint:staticcheck // deprecated, but spec files still have them
	add(specs.CreateRuntimeHook, all.CreateRuntime)
	add(specs.CreateContainerHook, all.CreateContainer)
	add(specs.StartContainerHook, all.StartContainer)
	add(specs.PoststartHook, all.Poststart)
	add(specs.PoststopHook, all.Poststop)
	return list
}
