package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	execute(t, command).want(0, anything, anything)
}

func (s *server) certs(args ...string) result {
	s.t.Helper()
	return jobd(s.t, append([]string{"certs", "--state-dir", s.state}, args...)...)
}

func TestCertificatesFromOpenSSL(t *testing.T) {
	hostOnly(t)
	dir := t.TempDir()
	shell(t, dir, `
ec='ec -pkeyopt ec_paramgen_curve:P-384'
openssl req -x509 -noenc -newkey rsa:2048 -subj /CN=root -keyout root.key -out ca.crt
openssl req -x509 -noenc -newkey $ec -subj /CN=middle -keyout middle.key -out middle.crt -CA ca.crt -CAkey root.key
leaf() {
	mkdir $1; cp ca.crt $1
	openssl req -x509 -noenc -newkey $2 -subj /CN=$1 -keyout $1/client.key -out $1/client.crt -CA middle.crt -CAkey middle.key \
		-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=${4:-clientAuth} -addext "subjectAltName=$3"
	cat middle.crt >>$1/client.crt
}
leaf server rsa:2048 IP:127.0.0.1 serverAuth
leaf upn rsa:3072 'URI:spiffe://x/uri,email:mail@x,otherName:1.2.3;UTF8:other,otherName:1.3.6.1.4.1.311.20.2.3;UTF8:upn@x'
leaf mail "$ec" URI:spiffe://x/uri,email:mail@x
leaf uri "$ec" URI:spiffe://x/uri
leaf cn "$ec" DNS:ignored
leaf admin "$ec" DNS:ignored`)
	s := (&server{
		args:   []string{"--server-cert", dir + "/server/client.crt", "--server-key", dir + "/server/client.key", "--ca-cert", dir + "/ca.crt"},
		config: "groups.g.role = 'operator'\n[users]\n'upn@x'.groups = ['g']\n'mail@x'.groups = ['g']\n'spiffe://x/uri'.groups = ['g']\ncn.groups = ['g']",
	}).start(t)
	as := func(name string) user { return user{t: t, bundle: dir + "/" + name, address: s.address} }
	for bundle, name := range map[string]string{"upn": "upn@x", "mail": "mail@x", "uri": "spiffe://x/uri", "cn": "cn"} {
		as(bundle).jobc("info").want(0, holding("You are: +"+name+"\n"), "")
	}
	as("admin").jobc("info").refused("only under jobd's own authority")

	s.certs("revoke", "cn").want(1, "", anything)
	s.certs("revoke", "--cert", dir+"/cn/client.crt").want(0, "Revoked .*\n", "")
	as("cn").jobc("list").refused("your certificate was revoked")
	as("uri").jobc("run", "true").want(0, "", "")
	s.certs("revoke", "--cert", dir+"/middle.crt").want(0, anything, "")
	as("uri").jobc("list").refused("an authority of your certificate was revoked")
}

func TestAnotherAuthorityHasNoAdmin(t *testing.T) {
	hostOnly(t)
	s, other := serve(t), serve(t)
	ours := string(must(os.ReadFile(s.bundle + "/ca.crt")))
	writeFile(t, s.bundle+"/ca.crt", string(must(os.ReadFile(other.bundle+"/ca.crt")))+ours)
	s.awaitLog("reloaded the certificates")
	s.jobc("list", "--client-cert", other.bundle+"/client.crt", "--client-key", other.bundle+"/client.key").refused("only under jobd's own authority")
	s.issue("admin").jobc("user", "list").want(0, holding("built-in"), "")
}

func TestRevocationAndExpiryEndOpenCalls(t *testing.T) {
	hostOnly(t)
	s := serve(t, "--max-user-streams", "3")
	id, flood := s.submit("sh", "-c", gate), s.submit("yes")
	ann := s.issue("ann", "--role", "viewer")
	second, connection := s.issue("ann"), ann.client()
	must(connection.GetInfo(t.Context(), &jobv1.GetInfoRequest{}))
	follower, raw := ann.background("stream", id).expect("ready\n"), background(t, second.curlCommand("/v1/jobs/"+id+"/output", "--http1.1")).expect("ready\n")
	ann.background("stream", flood).expect("y\n") // and never again
	s.certs("revoke", "ann").want(0, "(Revoked .*\n){2}", "")
	if follower.finish().refused("was revoked"); raw.finish().code == 0 {
		t.Error("curl saw a clean end")
	}
	if _, err := connection.GetInfo(t.Context(), &jobv1.GetInfoRequest{}); err == nil || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("an open connection got %v", err)
	}
	for range 5 { // slowly, so that curl is still sending when jobd has decided
		ann.curl("/job.v1.JobService/RunJob", "--http2", "--limit-rate", "200K", "-d", strings.Repeat(" ", 20<<10)).want(0, holding("was revoked"), "")
	}
	s.awaitLog(`(?s)(msg=deny.*user=ann.*call=\S*[oO]utput.*){3}`) // the stalled one too
	s.jobc("stop", flood)

	s.certs("renew", "ann", "--out", t.TempDir()).want(1, "", holding("only revoked"))
	eventually(t, func() string { // a slow machine may take longer to begin than it lasts
		r := s.issue("ann", "--valid-for", "3s").jobc("stream", id)
		r.want(125, anything, holding("your certificate expired"))
		return map[bool]string{false: "it never began"}[r.stdout == "ready\n"]
	})
	s.certs("list").want(0, holding(`expired +\S+ +user +ann`), "").want(0, holding(`revoked +\S+ +user +ann`), "").want(0, holding(`valid +\S+ +server .*localhost`), "")
}

func TestRenewAndExport(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	old, renewed := s.issue("ann", "--role", "operator"), user{t: t, bundle: t.TempDir(), address: s.address}
	s.certs("renew", "ann", "--out", t.TempDir()).want(0, "", anything)
	old.jobc("run", "true").want(0, "", "")
	s.certs("renew", "ann", "--out", renewed.bundle, "--revoke-old").want(0, "", anything)
	old.jobc("list").refused("revoked")

	p12 := t.TempDir() + "/ann.p12"
	password := strings.TrimSpace(jobd(t, "certs", "export", renewed.bundle, "--out", p12).want(0, `\w+\n`, anything).stdout)
	execute(t, exec.Command("curl", "-sS", "--noproxy", "*", "--cacert", s.bundle+"/ca.crt", "--cert-type", "P12", "--cert", p12+":"+password, "--json", "{}",
		"https://"+s.address+"/job.v1.JobService/GetInfo")).want(0, holding(`"user": ?"ann"`), "")

	s.certs("issue", "--server", "jobs.example.com", "--host", "192.0.2.1").want(0, "", anything)
	s.certs("renew", "--server").want(0, "", anything)
	s.certs("renew", "admin", "--revoke-old").want(0, "", anything)
	eventually(t, func() string {
		named := user{t: t, bundle: s.bundle, address: "jobs.example.com:1"}
		return named.curl("/", "--connect-to", named.address+":"+s.address).stderr
	})
	s.jobc("run", "true").want(0, "", "")
}

func TestTheServersFilesAreReplacedDuringAFollow(t *testing.T) {
	hostOnly(t)
	s, next := serve(t), serve(t)
	next.stop()
	before := s.issue("admin")
	id, connection := s.submit("sh", "-c", gate+"echo done"), before.client()
	must(connection.GetInfo(t.Context(), &jobv1.GetInfoRequest{}))
	follower := before.background("stream", id).expect("ready\n")

	shell(t, next.bundle, "cp ca.* server.* "+s.bundle)
	after := user{t: t, bundle: next.bundle, address: s.address}
	eventually(t, func() string { return after.jobc("status", id).stderr })
	before.jobc("list").refused("is not trusted")
	if _, err := connection.GetInfo(t.Context(), &jobv1.GetInfoRequest{}); err == nil || !strings.Contains(err.Error(), "no longer trusts") {
		t.Errorf("an old connection got %v", err)
	}

	shell(t, next.bundle, "cp client.key "+s.bundle+"/server.key")
	s.awaitLog("ERROR.*cannot reload the certificates.*does not match")
	shell(t, next.bundle, "cp server.key "+s.bundle+"; head -c 300 ca.crt >>"+s.bundle+"/ca.crt")
	s.awaitLog("ERROR.*cannot reload the certificates.*cut short")
	after.jobc("status", id).want(0, "STARTED\n", "")
	s.open(id)
	follower.finish().want(0, "done\n", "")
}
