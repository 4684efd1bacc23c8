package e2e

import (
	"strings"
	"testing"
)

// Each "GPU" is /dev/zero under another name, and the sensor is /dev/null.
const (
	gpuSpec = `{"cdiVersion": "0.6.0", "kind": "amd.com/gpu", "devices": [
  {"name": "0", "containerEdits": {"env": ["CARD=0"], "deviceNodes": [{"path": "/dev/card0", "hostPath": "/dev/zero"}]}},
  {"name": "1", "containerEdits": {"env": ["CARD=1"], "deviceNodes": [{"path": "/dev/card1", "hostPath": "/dev/zero"}]}}]}`
	sensorSpec = `{"cdiVersion": "0.6.0", "kind": "example.com/sensor", "devices": [
  {"name": "a", "containerEdits": {"deviceNodes": [{"path": "/dev/sensor", "hostPath": "/dev/null"}]}}]}`
)

func TestDevicesAndGPUs(t *testing.T) {
	needContainers(t)
	specs, rootfs := t.TempDir(), busyboxDir(t)
	writeFile(t, specs+"/gpu.json", gpuSpec)
	writeFile(t, specs+"/sensor.json", sensorSpec)
	s := (&server{args: []string{"--cdi-dir", specs}, config: "users.plain.role = 'operator'"}).start(t)
	s.jobc("info").want(0, holding("GPUs: +amd.com/gpu=0, amd.com/gpu=1\n"), "")
	s.jobc("user", "set", "lab", "--role", "operator", "--devices", "example.com/sensor", "--max-gpus", "1").want(0, holding("devices=example.com/sensor max_gpus=1"), "")
	plain, lab := s.issue("plain"), s.issue("lab")

	lab.jobc("run", "--device", "example.com/sensor=a", "test", "-c", "/dev/sensor").want(0, "", "")
	lab.jobc("describe", lab.newest()).want(0, holding("Device: +example.com/sensor=a\n"), "")
	plain.jobc("run", "--device", "example.com/sensor=a", "true").refused("devices")
	plain.jobc("run", "--gpus", "1", "true").refused("max_gpus")
	lab.jobc("run", "--gpus", "2", "true").refused("max_gpus")
	s.jobc("run", "--gpus", "3", "true").refused("GPU")
	s.jobc("run", "--device", "example.com/sensor=b", "true").refused("sensor=b")
	s.jobc("run", "--device", "amd.com/gpu=0", "true").refused("gpus") // or it would not be any job's alone

	const look = "echo $CARD /dev/card*; "
	var ids []string
	for i, want := range []string{"0 /dev/card0\n", "1 /dev/card1\n"} {
		ids = append(ids, s.submit(in(runtimes[i], rootfs, "--gpus", "1", "sh", "-c", look+latch)...))
		s.background("stream", ids[i]).expect(want + "ready\n").Process.Kill()
	}
	third := lab.submit("--gpus", "1", "sh", "-c", look)
	s.crash()
	s.restart()
	s.jobc("describe", third).want(0, holding("Status: +QUEUED\nWaiting: .*GPU"), "")
	s.release(ids[1])
	s.jobc("stream", third).want(0, "1 /dev/card1\n", "")
	s.jobc("describe", third).want(0, holding("GPUs: +amd.com/gpu=1\n"), "")
	s.release(ids[0])
	s.jobc(strings.Fields("run --gpus 2 ls /dev/card0 /dev/card1")...).want(0, "/dev/card0\n/dev/card1\n", "(jobc: .* is queued.*\n)?")
}
