package admission

import (
	"strings"
	"testing"

	"github.com/jobd/jobd/server/internal/secrets"
)

const secretUsers = editors + `
[users.bob]
role = "operator"
allow = ["/usr/bin/"]
[pools.far]
runtime = "docker"
image = "alpine"
remote = { engine = "unix:///nonexistent/docker.sock" }
`

// newRigWithSecrets gives each user the secrets S and T.
func newRigWithSecrets(t *testing.T) *rig {
	r := newRig(t, secretUsers)
	must(0, secrets.KeyFile(r.Policy().Config.SecretKey).AddKey(r.Store))
	vault := secrets.New(r.Store, r.Policy().Config)
	r.config.Checker.Secrets = vault
	for _, user := range []string{"ann", "bob"} {
		must(vault.Set(user, "S", []byte("s")))
		must(vault.Set(user, "T", []byte("t")))
	}
	return r
}

func TestWhichJobsMayHaveSecrets(t *testing.T) {
	r := newRigWithSecrets(t)
	for _, c := range []struct{ user, request, want string }{
		{"ann", `secrets: "LD_PRELOAD=S" secret_files: "T"`, "ok"},
		{"bob", `secrets: "LD_PRELOAD=S"`, "setting LD_PRELOAD is not allowed"},
		{"admin", `secrets: "S"`, "no such secret: S"},
		{"ann", `secrets: "JOB_ID=S"`, "starts with JOB_"},
		{"ann", `secrets: "=S"`, "is empty"},
		{"ann", `secrets: "S" env {key: "S" value: "x"}`, "both by --env and by --secret"},
		{"ann", `secret_files: "S" pool: "far"`, "cannot keep a secret off the disk"},
		{"ann", `secrets: "S" pool: "out"`, "its consumers read its jobs"},
		{"ann", `private: true pool: "out"`, "its consumers read its jobs"},
	} {
		_, err := r.try(c.user, `program: "/usr/bin/true" `+c.request)
		if !strings.Contains(verdict(err), c.want) {
			t.Errorf("%+v: %s", c, verdict(err))
		}
	}
}

func TestWhoMayChangeAJobsSecrets(t *testing.T) {
	r := newRigWithSecrets(t)
	plain := must(r.try("ann", `program: "a" hold: true`)).ID
	private := must(r.try("ann", `program: "a" hold: true secrets: "S"`)).ID
	for _, c := range []struct{ user, id, changes, unset, want string }{
		{"ann", plain, `secrets: "S"`, "", "invalid: an edit cannot make a job private"},
		{"admin", private, `secret_files: "T"`, "", "denied: only a job's owner"},
		{"admin", private, ``, "secrets", "denied: only a job's owner"},
		{"admin", private, `name: "n"`, "", "ok"},
		{"ann", private, `secrets: "T"`, "", "ok"},
		{"ann", private, ``, "private", "invalid: a job's private cannot be changed"},
		{"ann", private, ``, "secrets", "ok"},
	} {
		got := verdict(r.tryEdit(c.user, c.id, c.changes, strings.Fields(c.unset)...))
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: %s", c, got)
		}
	}
	if r.Get(plain).Options.Private || !r.Get(private).Options.Private {
		t.Error("an edit has changed whether a job is private")
	}
}
