package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobd/jobd/certs"
)

func TestOnlyThoseWhoSeeTheVariablesSeeTheTracesArguments(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	owner, viewer := s.issue("ann", "--role", "operator"), s.issue("vic", "--role", "viewer")
	id := owner.submit("--env", "TOKEN=hunter2", "sh", "-c", `/bin/true "Bearer $TOKEN"; exit`)
	owner.jobc("trace", id).want(0, holding("Bearer hunter2"), "")
	s.jobc("trace", id).want(0, holding("Bearer hunter2"), "")
	viewer.jobc("trace", id).want(0, holding(`/bin/true \(its arguments are hidden\)`), "")
	for _, r := range []result{viewer.jobc("trace", "--tree", id), viewer.jobc("--json", "trace", id), viewer.curl("/v1/jobs/" + id + "/trace")} {
		if r.want(0, holding("/bin/true"), ""); strings.Contains(r.stdout, "hunter2") {
			t.Errorf("%q shows the value", r.args)
		}
	}
}

func TestARemovedJobsVariablesLeaveTheDatabase(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	holders := func() (paths []string) {
		for _, path := range must(filepath.Glob(s.state + "/jobd.db*")) {
			if bytes.Contains(must(os.ReadFile(path)), []byte("hunter2")) {
				paths = append(paths, path)
			}
		}
		return paths
	}
	var ids []string
	for size := range 12 {
		ids = append(ids, s.submit("--env", "TOKEN="+strings.Repeat("hunter2", 1+size*size*10), "true"))
		s.submit("--env", "OTHER=kept", "true")
	}
	s.jobc(append([]string{"wait"}, ids...)...).want(0, anything, "")
	if len(holders()) == 0 {
		t.Fatal("the value is not found while it is stored, so this proves nothing")
	}
	s.jobc(append([]string{"rm"}, ids...)...).want(0, "", "")
	eventually(t, func() string { return strings.Join(holders(), " ") })
}

func TestAKeyThatJobsCouldReadIsRefused(t *testing.T) {
	hostOnly(t)
	authority, dir := t.TempDir(), openDir(t)
	jobd(t, "certs", "init", "--state-dir", authority).want(0, "", anything)
	jobd(t, "certs", "issue", "--state-dir", authority, "--server", "127.0.0.1", "--out", dir).want(0, "", anything)
	flags := []string{"--server-cert", dir + "/server.crt", "--server-key", dir + "/server.key", "--ca-cert", dir + "/ca.crt"}
	check := func() result { return jobd(t, append([]string{"check", "--state-dir", t.TempDir()}, flags...)...) }

	must(0, os.Chmod(dir+"/server.key", 0o644))
	check().want(1, "", holding("server.key is a secret, and any account can read it; run chmod o-r"))
	must(0, os.Chmod(dir+"/server.key", 0o640))
	must(0, os.Chown(dir+"/server.key", 0, 65534))
	check().want(1, "", holding(`the account that jobs run as \(nobody\) can read it`))

	must(0, os.Chmod(dir+"/server.key", 0o600))
	s := (&server{args: flags, user: user{bundle: authority + "/certs"}}).start(t)
	must(0, os.Chmod(dir+"/server.key", 0o644))
	s.awaitLog("cannot reload the certificates.*any account can read it")
}

func (u user) certificateEnd() int64 {
	return must(certs.ReadFile(u.bundle + "/client.crt"))[0].NotAfter.Unix()
}

func TestACertificateIsWarnedOfAndRenewed(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	const warning = "jobc: your certificate expires at .*; jobc login --renew extends it\n"
	ann := s.issue("ann", "--role", "operator", "--valid-for", "1h")
	ann.jobc("run", "true").want(0, "", warning)
	s.jobc("run", "true").want(0, "", "")

	stolen := ann
	stolen.bundle = t.TempDir() + "/copy"
	succeed(exec.Command("cp", "-a", ann.bundle, stolen.bundle))
	eventually(t, func() string { // a certificate's times are whole seconds
		stolen.jobc("login", "--renew").want(0, "", "jobc: renewed .*client.crt; it lasts until .*\n")
		return map[bool]string{false: "it ends no later"}[t.Failed() || stolen.certificateEnd() > ann.certificateEnd()]
	})
	if extra := stolen.certificateEnd() - ann.certificateEnd(); extra > 600 {
		t.Errorf("one for an hour got %d s more", extra)
	}
	stolen.jobc("run", "true").want(0, "", warning)
	jobd(t, "certs", "revoke", "--state-dir", s.state, "--cert", ann.bundle+"/client.crt").want(0, anything, "")
	stolen.jobc("run", "true").want(125, "", holding("revoked"))
	stolen.jobc("login", "--renew").refused("revoked")

	s.issue("guest", "--role", "viewer", "--no-renew").jobc("login", "--renew").refused("--no-renew")
}

func TestAnyNodeRenewsACertificate(t *testing.T) {
	hostOnly(t)
	c := newCluster(t, "users.ann.role = 'operator'")
	keyless := c.add("a")
	ann := c.issue("ann")
	ann.address = keyless.address
	ann.jobc("login", "--renew").refused("authority's key")
	succeed(exec.Command("cp", c.authority+"/certs/ca.key", c.add("b").state+"/certs"))
	ann.jobc("login", "--renew").want(0, "", holding("renewed"))
	ann.jobc("run", "true").want(0, "", anything)
}
