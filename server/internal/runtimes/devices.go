package runtimes

import (
	"fmt"
	"slices"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/cdi"
)

// devices is what the CDI specs held when they were last read. The queue asks at each change, so it is cached.
type devices struct {
	gpus     []string
	classes  []string // that GPUs are counted from
	problems []string
}

// countGPUs reads the CDI specs again, and logs what has changed.
func (m *Monitor) countGPUs() {
	m.counting.Lock()
	defer m.counting.Unlock()
	names := m.listed
	now := &devices{}
	if names == nil {
		names = m.registry.GPUs()
	}
	for _, problem := range m.registry.Problems() {
		now.problems = append(now.problems, toValidUTF8(problem))
	}
	for _, name := range names {
		class, _ := cdi.Class(name) // the config has checked it
		now.classes = append(now.classes, class)
		_, err := m.registry.Resolve(name)
		if err != nil {
			now.problems = append(now.problems, toValidUTF8(fmt.Sprintf("the GPU %s is given to no job: %v", name, err)))
		} else {
			now.gpus = append(now.gpus, name)
		}
	}
	before := m.devices.Swap(now)
	if before == nil {
		before = &devices{}
	}
	if !slices.Equal(before.gpus, now.gpus) {
		m.log.Info("counted the GPUs", "gpus", now.gpus)
	}
	for _, problem := range now.problems {
		if !slices.Contains(before.problems, problem) {
			m.log.Warn("a device cannot be used", "problem", problem)
		}
	}
}

// GPUs returns the CDI names of the GPUs that jobs can be given. The caller must not change the list.
func (m *Monitor) GPUs() []string { return m.devices.Load().gpus }

// CountsAsGPU reports whether GPUs are counted from a class of devices.
func (m *Monitor) CountsAsGPU(class string) bool {
	return slices.Contains(m.devices.Load().classes, class)
}

// Devices returns what a job needs in order to use the devices with these CDI names.
func (m *Monitor) Devices(names []string) (worker.Devices, error) {
	if len(names) == 0 {
		return worker.Devices{}, nil
	}
	return m.registry.Resolve(names...)
}
