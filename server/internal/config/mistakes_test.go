package config

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

func wantRefused(t *testing.T, text, pattern string) {
	t.Helper()
	_, err := load(t, text)
	if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) {
		t.Errorf("%q: got %v, want %s", text, err, pattern)
	}
}

func TestKeysThatDeleteNeedAUnit(t *testing.T) {
	for _, key := range []string{
		"retention", "total_output", "output_limit", "image_cache", "max_upload", "users.ann.max_output", "groups.all.max_output",
		"pools.p.remote.max_fetch", "pools.p.remote.lost_after", "pools.p.fleet.idle_time", "pools.p.fleet.ready_timeout",
	} {
		for _, value := range []string{"5000", "'5000'", "5_000", "0x1388", "5000.0"} {
			wantRefused(t, "\n"+key+" = "+value, ":2: "+key+`: 5000\S* needs a unit`)
		}
		wantRefused(t, key+" = -1", key+`: "-1" is not`)
	}
	wantRefused(t, fleet+"schedules = [\n{periods = ['* * * * *'], idle_time = 10}]", ":6: pools.p.fleet.schedules.idle_time: 10 needs a unit")
	wantRefused(t, fleet+"[[pools.p.fleet.schedules]]\nidle_time = 10", ":6: pools.p.fleet.schedules.idle_time: 10 needs a unit")
	wantRefused(t, fleet+"delete_timeout = 600", "delete_timeout: 600 needs a unit")
	wantRefused(t, "retention = '6M'", "retention: 6M could be months or minutes")
}

func TestNumbersThatNeedNoUnit(t *testing.T) {
	c, err := load(t, "retention = 0\ntotal_output = '0'\nimage_cache = '50B'\ntotal_memory = 1_073_741_824\nlease = '90'\nmemory_max_mb = 2048")
	if err != nil {
		t.Fatal(err)
	}
	if c.Retention != 0 || *c.TotalOutput != 0 || c.ImageCache != 50 || *c.TotalMemory != 1<<30 || time.Duration(c.Lease) != 90*time.Second || c.MemoryMaxMB != 2048 {
		t.Errorf("got %+v", c)
	}
}

func TestAMistakeGetsItsKeyCauseAndFix(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{`memory_max_mb = "2G"`, `:1: memory_max_mb: it is a number of MiB.* write 2048$`},
		{`memory_max_mb = 1.5`, `memory_max_mb: it must be a whole number of MiB`},
		{`io_max_mbps = "10M"`, `io_max_mbps must be a number such as`},
		{`port = 70000`, `port must be a whole number from 0 to 65535`},
		{`debug = "yes"`, `debug must be true or false`},
		{`host = 1`, `host must be text in quotes`},
		{`gpus = "a"`, `gpus must be a list in brackets`},
		{`gpus = [0]`, `gpus must be text in quotes`},
		{`bridge_subnet = "10.0.0.0"`, `bridge_subnet must be a subnet`},
		{`total_memory = true`, `total_memory must be a size in quotes`},
		{`users = ["ann"]`, `users must be a table.*\[users.NAME\]`},
		{`users."a@b".role = 1`, `users."a@b".role: "1" is not one of admin`},
		{"[pools.p]\nslots = '2'", `:2: pools.p.slots must be a whole number`},
		{`pools.p = {remote = {dir = []}}`, `pools.p.remote.dir must be text`},
		{`[port]`, `port must be a whole number`},
		{`[[pools.p]]`, `write \[pools.p\], with single brackets`},
		{`[pools.p.fleet.schedules]`, `begin each with \[\[pools.p.fleet.schedules\]\]`},
		{"[pools.p]\nretention = '1d'", `:2: unknown key.*above the first \[table\]`},
		{`retention = 30d`, `retention: .* in quotes`},
		{`memory_max_mb = 2G`, `memory_max_mb: .*neither a plain number`},
		{"port\u00a0= 1", `port: the line has a no-break space \(U\+00A0\); type a plain space`},
		{"\n\u00a0port = 1", `:2: port: .*no-break space`},
		{"port = 1\u00a0# why", `port: .*no-break space`},
		{"port = 1\n\ufeffhost = 'a'", `:2: host: .*invisible character \(U\+FEFF\)`},
		{`host = “a”`, `host: the line has a curly quote, “ .*straight "`},
		{`host = "a”`, `host: .*curly quote, ”`},
		{"gpus = [\n‘a’]", `:2: .*curly quote, ‘`},
		{`users.ann.max_priority = −5`, `max_priority: .*dash`},
		{`[users.a@example.com]`, `write \[users."a@example.com"\]$`},
		{`[users.josé]`, `write \[users."josé"\]$`},
		{`[users.john.doe]`, `needs quotes: \[users."john.doe"\]$`},
		{`users.a@example.com.role = "admin"`, `needs quotes, as in "a@example.com"$`},
		{"port = 1\nport = 2", `:2: port: .*already defined`},
	} {
		wantRefused(t, c.text, c.want)
	}
}

func TestAMistakeShowsNoSecret(t *testing.T) {
	for _, text := range []string{`database = postgres://u:hunter2@db`, `database = “postgres://u:hunter2@db”`, `database = ["hunter2"]`, `database: postgres://u:hunter2@db?a=b`} {
		if _, err := load(t, text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
