package runtimes

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/worker"

	"github.com/jobd/jobd/e2e/testenv"
)

var quiet = slog.New(slog.DiscardHandler)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
}

// newMonitor has neither runtime. install adds a stand-in for one's program, which answers only probes.
func newMonitor(t *testing.T) (m *Monitor, c *config.Config, install func(program string)) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	c = &config.Config{Settings: config.Settings{Runc: dir + "/runc", Runsc: dir + "/runsc", CDIDir: []string{dir}}}
	return New(c, quiet), c, func(program string) { write(t, program, "#!/bin/sh\necho ${0##*/} version 1.1.5 pass-fd\n") }
}

func TestAJobFallsBackOnlyAsListed(t *testing.T) {
	m, c, install := newMonitor(t)
	install(c.Runc)
	expect := func(fallback []string, needs worker.Capabilities, want string) {
		t.Helper()
		choice, err := m.Choose("gvisor", fallback, needs)
		got := fmt.Sprintf("%T", err)
		if err == nil {
			got = choice.Name() + "/" + choice.Fallback
		}
		if !strings.HasPrefix(got, want) || want == "gvisor/" && got != want {
			t.Errorf("with %v and %v: got %s, %v; want %s", fallback, needs.Names(), got, err, want)
		}
	}
	images := worker.Capabilities{Images: true}
	expect(nil, images, "*worker.UnavailableError")
	expect([]string{"process"}, images, "*worker.UnavailableError")
	expect([]string{"process", "runc"}, images, "runc/the runtime gvisor is not available: ")
	// Or else to ask for a device would be a way out of the sandbox.
	expect([]string{"runc"}, worker.Capabilities{Devices: true}, "*worker.CapabilityError")

	install(c.Runsc)
	expect(nil, images, "gvisor/") // it looks again before it refuses
	expect([]string{"runc"}, images, "gvisor/")
	os.Remove(c.Runsc)
	m.Recheck("gvisor")
	expect([]string{"runc"}, images, "runc/")
}

func TestHealthIsCheckedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, c, install := newMonitor(t)
		go m.Watch(t.Context())
		synctest.Wait()
		if runc := m.Describe()[1]; !strings.Contains(runc.GetProblem(), "is not installed") || len(m.Warnings()) != 2 || m.GPUs() != nil {
			t.Errorf("got %v, %q and %q", runc, m.Warnings(), m.GPUs())
		}
		install(c.Runc)
		write(t, c.CDIDir[0]+"/gpu.yaml", "cdiVersion: 0.6.0\nkind: nvidia.com/gpu\ndevices: [{name: '0', containerEdits: {env: [A=1]}}]")
		time.Sleep(probePeriod)
		synctest.Wait()
		runc := m.Describe()[1]
		if runc.GetProblem() != "" || runc.GetVersion() != "1.1.5" || !strings.Contains(fmt.Sprint(runc.GetWarnings()), "known container escapes") {
			t.Errorf("got %v", runc)
		}
		if len(m.Warnings()) != 1 || !slices.Equal(m.GPUs(), []string{"nvidia.com/gpu=0"}) {
			t.Errorf("got %q and %q", m.Warnings(), m.GPUs())
		}
	})
}

func TestAGPUThatIsMissingIsNotGivenOut(t *testing.T) {
	c := &config.Config{Settings: config.Settings{CDIDir: []string{t.TempDir()}, GPUs: []string{"a.com/gpu=here", "a.com/gpu=gone"}}}
	write(t, c.CDIDir[0]+"/gpu.yaml", `{cdiVersion: 0.6.0, kind: a.com/gpu, devices: [
  {name: here, containerEdits: {deviceNodes: [{path: /dev/zero}]}}, {name: gone, containerEdits: {deviceNodes: [{path: /dev/unplugged}]}}]}`)
	m := New(c, quiet)
	if !slices.Equal(m.GPUs(), c.GPUs[:1]) || !m.CountsAsGPU("a.com/gpu") || !strings.Contains(fmt.Sprint(m.Warnings()), "a.com/gpu=gone is given to no job") {
		t.Errorf("got %q and %q", m.GPUs(), m.Warnings())
	}
	if _, err := m.Devices(c.GPUs); !errors.Is(err, worker.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
