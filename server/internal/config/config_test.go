package config

import (
	"os"
	"reflect"
	"strings"
	"testing"
)

func load(t *testing.T, text string, given ...string) (*Config, error) {
	t.Helper()
	path := t.TempDir() + "/jobd.toml"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Source{Path: path, Flags: Settings{Host: "flag", Port: 1, OnShutdown: "stop", StateDir: "/state", MaxConnections: 1, MaxUserConnections: 1, MaxUserStreams: 1, MaxUserQueued: 1}, Given: given}.Load()
}

func TestGivenFlagsOutrankTheFile(t *testing.T) {
	c, err := load(t, "host = 'file'\nport = 2\ncpu_max_percent = 250\noutput_limit = '1.5k'", "host")
	if err != nil || c.Host != "flag" || c.Port != 2 || c.StateDir != "/state" || c.Limits().CPUs != 2.5 || c.Limits().OutputBytes != 1536 {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestAFileAsWindowsSavesIt(t *testing.T) {
	const clean = "on_shutdown = 'keep'\noutput_limit = 4096\n[pools.default]\nslots = 2\n"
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

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"\nmemory-max-mb = 1":          `:2: unknown key "memory-max-mb"; the nearest valid key there is "memory_max_mb"`,
		"[pools.default]\nslot = 1":    `:2: unknown key "pools.default.slot"; the nearest valid key there is "slots"`,
		"port = 'eighty'":              ":1: ",
		"port = 70000":                 ":1: ",
		"\n\nhost = unquoted":          ":3: ",
		"output_limit = 'lots'":        `"lots" is not a size`,
		"on_shutdown = 'wait'":         "stop or keep",
		"server_cert = 'server.crt'":   "go together",
		"[pools.default]\nslots = 0":   "at least 1",
		"pools.default.runtime = 'vm'": "must be process or external",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
