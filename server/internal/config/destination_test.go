package config

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	mailTable  = "[notify.m]\nfrom = 'jobd@example.com'\nto = '{user}@example.com'\n"
	slackTable = "[notify.s]\nformat = 'slack'\n"
)

func TestAMistakeInADestinationGetsItsLine(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"\n[notify.a]", `:2: notify.a must have exactly one of url, smtp and command`},
		{mailTable + "smtp = 'h:25'\ncommand = ['hunter2']", `:1: notify.m must have exactly one`},
		{"[notify.'a:b']\ncommand = ['x']", `:1: notify."a:b": a destination's name`},
		{"[notify.a]\nurl = 'https://h/hunter2'", `:1: notify.a.secret is missing. For Slack.*openssl`},
		{"[notify.a]\nurl = 'https://h/'\nsecret = 'hunter2'", `:3: notify.a.secret must be whsec_`},
		{"[notify.a]\nurl = 'https://h/'\nsecret = 'whsec_hunter22'", `:3: .*at least 24 bytes`},
		{"[notify.a]\nurl = 'https://h/'\nFORMAT = 'teams'", `:3: notify.a.format must be webhook, slack or ntfy`},
		{"\nnotify.a = {url = 'https://h', format = 'ntfy'}", `:2: notify.a.url must end with the topic`},
		{"[notify.a]\nurl = 'https://h/t'\nformat = 'ntfy'\ntoken = 'Bearer hunter2'", `:4: notify.a.token must be the token alone`},
		{slackTable + "url = 'h/hunter2'", `:3: notify.s.url must begin with https://`},
		{slackTable + "url = 'https://h/%hunter2'", `:3: notify.s.url must`},
		{slackTable + "url = 'https://h/hunter2 '", `:3: notify.s.url must.*no spaces`},
		{slackTable + "url = 'https://h/'\ntoken = 'hunter2'", `:4: notify.s.token is only for .* ntfy, and this one's is slack`},
		{slackTable + "url = 'https://h/'\ntimeout = '1h'", `:4: notify.s.timeout must be from 1s to 10m`},
		{slackTable + "ulr = 'https://h/hunter2'", `:3: unknown key "notify.s.ulr"`},
		{mailTable + "smtp = 'smtp://u:hunter2@h:25'", `:4: notify.m.smtp must be HOST:PORT`},
		{mailTable + "smtp = 'h:25'\ntls = 'yes'", `:5: notify.m.tls must be starttls`},
		{mailTable + "smtp = 'h:25'\npassword = 'hunter2'", `:1: notify.m must have both login and password`},
		{mailTable + "smtp = 'h:25'\ntls = 'none'\nlogin = 'u'\npassword = 'hunter2'", `:5: .*in the clear`},
		{mailTable + "smtp = 'h:25'\ndomains = ['*.example.com']", `:5: notify.m.domains must list whole domains`},
		{"[notify.m]\nsmtp = 'h:25'", `:1: notify.m.from must be`},
		{"[notify.m]\nsmtp = 'h:25'\nfrom = 'a@b'\nto = 'a@b, c@d'", `:4: notify.m.to must be one address`},
		{"[notify.c]\ncommand = []", `:2: notify.c.command must list a program`},
		{"[notify.c]\ncommand = ['logger -t jobd']", `:2: .*an item of its own`},
		{"[notify.c]\ncommand = 'logger'", `:2: notify.c.command must be a list`},
		{"public_url = 'jobs.example.com'", `--public-url must be`},
		{"public_url = 'https://u:hunter2@h'", `--public-url must be`},
	} {
		wantRefused(t, c.text, c.want)
		if _, err := load(t, c.text); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: the error has the credential: %v", c.text, err)
		}
	}
}

func TestMailIsEncryptedUnlessItStaysOnTheHost(t *testing.T) {
	for relay, want := range map[string]string{
		"smtp.example.com:25":      StartTLS,
		"localhost.example.com:25": StartTLS,
		"10.0.0.1:587":             StartTLS,
		"smtp.example.com:465":     ImplicitTLS,
		"localhost:25":             NoTLS,
		"[::1]:25":                 NoTLS,
	} {
		c, err := load(t, strings.Replace(mailTable, ".m]", ".Mail]", 1)+"smtp = '"+relay+"'")
		if err != nil {
			t.Fatal(err)
		}
		got := c.Notify["mail"]
		if got.TLS != want || got.Kind() != SMTP || time.Duration(got.Timeout) != 30*time.Second {
			t.Errorf("%s: got %+v, want %s", relay, got, want)
		}
	}
}

func TestWhereMailGoes(t *testing.T) {
	destination := Destination{To: "{user}@example.com", Domains: []string{"example.com"}}
	for _, c := range []struct{ user, asked, want string }{
		{"unix:ann", "", "ann@example.com"},
		{"ann@example.org", "", "ann@example.org"},
		{"spiffe://x/ann", "", ""},
		{"a@example.org,b", "", ""},
		{"ann", "o'bob+x@Example.com", "o'bob+x@Example.com"},
		{"ann", "bob@example.org", ""},
		{"ann", "bob@sub.example.com", ""},
		{"ann", "bob@example.org@example.com", ""},
		{"ann", "bob%example.org@example.com", ""},
		{"ann", "example.org!bob@example.com", ""},
		{"ann", "bob@example.com\n", ""},
		{"ann", "x\r\nBcc: bob@example.com", ""},
		{"ann", strings.Repeat("b", 250) + "@example.com", ""},
	} {
		got, err := destination.Recipient(c.user, c.asked)
		if (err != nil) != (c.want == "") || (err == nil && got != c.want) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestAReadableCredentialIsWarnedOf(t *testing.T) {
	for _, c := range []struct {
		text     string
		mode     os.FileMode
		warnings int
	}{
		{slackTable + "url = 'https://h/x'", 0o644, 1},
		{slackTable + "url = 'https://h/x'", 0o640, 0},
		{mailTable + "smtp = 'h:25'\nlogin = 'u'\npassword = 'p'", 0o644, 1},
		{mailTable + "smtp = 'h:25'", 0o644, 0},
	} {
		valid, err := load(t, "")
		source := Source{Path: t.TempDir() + "/jobd.toml", Flags: valid.Settings}
		if err := errors.Join(err, os.WriteFile(source.Path, []byte(c.text), 0), os.Chmod(source.Path, c.mode)); err != nil {
			t.Fatal(err)
		}
		got, err := source.Load()
		if err != nil || len(got.Warnings) != c.warnings {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}
