package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func load(t *testing.T, text string, given ...string) (*Config, error) {
	t.Helper()
	path := t.TempDir() + "/jobd.toml"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Source{Path: path, Flags: Settings{Host: "flag", Port: 1, OnShutdown: "stop", StateDir: "/state", MaxConnections: 1, MaxUserConnections: 1, MaxUserStreams: 1, MaxUserQueued: 1, ShareHalfLife: StrictDuration(time.Hour)}, Given: given}.Load()
}

func TestGivenFlagsOutrankTheFile(t *testing.T) {
	c, err := load(t, "host = 'file'\nport = 2\ncpu_max_percent = 250\noutput_limit = '1.5k'", "host")
	if err != nil || c.Host != "flag" || c.Port != 2 || c.StateDir != "/state" || c.Limits().CPUs != 2.5 || c.Limits().OutputBytes != 1536 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestAFileAsWindowsSavesIt(t *testing.T) {
	const clean = "on_shutdown = 'keep'\noutput_limit = '4k'\n[pools.default]\nslots = 2\n"
	want, err := load(t, clean)
	if err != nil || *want.Pools["default"].Slots != 2 || want.OutputLimit != 4096 {
		t.Fatalf("got %+v, %v", want, err)
	}
	for name, text := range map[string]string{
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"capitals":       strings.ToUpper(clean),
		"UTF-16":         "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAPoolsRuntimes(t *testing.T) {
	for text, want := range map[string]string{
		"":                 "process []",
		"runtime = 'RUNC'": "runc [runc]",
		"runtime = 'runc'\npools.default.runtime = 'gvisor'":        "gvisor [gvisor]",
		"pools.default = {runtime = 'gvisor', runtimes = ['Runc']}": "gvisor [gvisor runc]",
		"pools.default.runtimes = ['runc', 'process']":              "process [runc process]",
		"runtime = 'runc'\npools.default.runtime = 'external'":      "external []",
	} {
		c, err := load(t, text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		} else if pool := c.Pools[DefaultPool]; fmt.Sprint(pool.Runtime, " ", pool.Runtimes) != want {
			t.Errorf("%q: got %+v, want %s", text, pool, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"\nmemory-max-mb = 1":                                 `:2: unknown key "memory-max-mb"; the nearest valid key there is "memory_max_mb"`,
		"[pools.default]\nslot = 1":                           `:2: unknown key "pools.default.slot"; the nearest valid key there is "slots"`,
		"port = 'eighty'":                                     ":1: port ",
		"port = 70000":                                        ":1: ",
		"\n\nhost = unquoted":                                 ":3: ",
		"output_limit = 'lots'":                               `"lots" is not a size`,
		"on_shutdown = 'wait'":                                "stop or keep",
		"server_cert = 'server.crt'":                          "go together",
		"[pools.default]\nslots = 0":                          "at least 1",
		"pools.default.runtime = 'vm'":                        "pools.default.runtime is \"vm\", but must be one of process, runc, gvisor, ssh, winrm, docker, external",
		"runtime = 'external'":                                "--runtime is",
		"pools.p.fallback = ['vm']":                           "pools.p.fallback has",
		"pools.p.runtimes = []":                               "cannot be an empty list",
		"pools.p.runtimes = ['gvisor']":                       "lacks process, which its jobs get by default",
		"pools.p = {runtime = 'external', image = 'busybox'}": "is external",
		"pools.p = {runtime = 'process', image = 'busybox'}":  "none of its runtimes takes",
		"pools.p.image = 'NOT AN IMAGE'":                      "pools.p.image: ",
		"gpus = ['0']":                                        "--gpus",
		"bridge_subnet = '10.0.0.0'":                          ":1: ",
		"pools.p.runtime = 'ssh'":                             "pools.p.remote.address must name the machine",
		"pools.p = {runtime = 'ssh', remote = {address = 'a', user = 'u', key_file = '/k'}}": "needs host_keys or known_hosts",
		"pools.p = {runtime = 'ssh', remote = {address = 'a', key_file = 'SECRET'}}":         "key_file must be an absolute path",
		"pools.p = {runtime = 'ssh', remote = {address = 'a', trust_first_key = true}}":      "only for a fleet",
		"pools.p = {runtime = 'docker', remote.engine = 'a:2375'}":                           "needs TLS",
		"pools.p = {runtime = 'ssh', fleet.plugin = 'exec'}":                                 "pools.p.fleet.max_instances must be given",
		"pools.p.fleet = {plugin = 'exec', max_instances = 1}":                               "ssh, winrm",
		fleet + "idle_cont = 1":                                                `the nearest valid key there is "idle_count"`,
		fleet + "scale_factor = nan":                                           "scale_factor must be",
		fleet + "schedules = [{periods = ['9-5']}]":                            `number 1: the period "9-5" is not one`,
		fleet + "schedules = [{periods = ['* * * * *'], timezone = 'Berlin'}]": "tz database",
		"users.ann.images = []":                                                "cannot be empty",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

const fleet = "pools.p.runtime = 'ssh'\n[pools.p.fleet]\nplugin = 'exec'\nmax_instances = 3\n"

func TestAFleetsScheduleFallsBackOnItsOwnKeys(t *testing.T) {
	c, err := load(t, fleet+`capacity_per_instance = 2
idle_time = "1h"
config = { Zone = "a", tags = [1] }
schedules = [{ periods = ["* 9 * * MON"], timezone = "Asia/Tokyo", idle_count = 4 }]`)
	if err != nil {
		t.Fatal(err)
	}
	pool := c.Pools["p"]
	idle, _ := pool.Fleet.Rules.IdleAt(time.Date(2026, time.December, 28, 0, 30, 0, 0, time.UTC))
	if *pool.Slots != 6 || idle.Count != 4 || idle.Time != time.Hour || string(pool.Fleet.JSON) != `{"Zone":"a","tags":[1]}` {
		t.Errorf("%d slots, %+v, %s", *pool.Slots, idle, pool.Fleet.JSON)
	}
}

func TestTheExamplesLoad(t *testing.T) {
	paths, _ := filepath.Glob("../../deploy/fleet/*.toml")
	for _, path := range append(paths, "../../../docs/fleet.md", "../../../docs/remote.md") {
		data, err := os.ReadFile(path)
		text := string(data)
		if _, block, isPage := strings.Cut(text, "```toml\n"); isPage {
			text, _, _ = strings.Cut(block, "```")
		}
		if c, loadErr := load(t, text); err != nil || loadErr != nil || len(c.Pools) < 2 {
			t.Errorf("%s: %v, %v", path, err, loadErr)
		}
	}
}
