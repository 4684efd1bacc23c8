package secrets

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/pgtest"
	"github.com/jobd/jobd/server/internal/store/storetest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const planted = "planted-4f1c9b"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newVault returns a vault whose key file is missing.
func newVault(t *testing.T, db *store.Store, standalone bool) *Vault {
	return &Vault{db: db, file: KeyFile(filepath.Join(t.TempDir(), "secrets.key")), standalone: standalone}
}

func inEachStore(t *testing.T, test func(*testing.T, *Vault)) {
	pgtest.Each(t, func(t *testing.T, url string) { test(t, newVault(t, storetest.Open(t, url), true)) })
}

func set(v *Vault, owner, name, value string) error {
	_, err := v.Set(owner, name, []byte(value))
	return err
}

func open(v *Vault, owner, name string) error {
	_, err := v.Open(owner, &jobv1.RunJobRequest{Secrets: []string{name}})
	return err
}

func wantValue(t *testing.T, v *Vault, owner, name, want string) {
	t.Helper()
	got, err := v.Open(owner, &jobv1.RunJobRequest{SecretFiles: []string{name}})
	if err != nil || string(got.Files[name]) != want {
		t.Errorf("%s's %s is %q, %v; want %q", owner, name, got.Files[name], err, want)
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), planted) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func copyKeys(from, to *Vault) {
	must(0, os.WriteFile(string(to.file), must(os.ReadFile(string(from.file))), 0o600))
}

func execute(v *Vault, statement string) {
	must(0, v.db.Write(func(tx *store.Tx) error {
		tx.Exec(statement)
		return nil
	}))
}

func TestEachOwnerHasTheirOwn(t *testing.T) {
	inEachStore(t, func(t *testing.T, v *Vault) {
		must(0, errors.Join(set(v, "ann", "B", "old"), set(v, "ann", "B", "new"), set(v, "ann", "A", "a"), set(v, "bob", "B", "bob's")))
		wantValue(t, v, "ann", "B", "new")
		if listed := must(v.List("ann")); len(listed) != 2 || listed[0].GetName() != "A" || listed[1].GetName() != "B" {
			t.Errorf("listed %v", listed)
		}
		wantError(t, open(v, "bob", "A"), ErrNotFound, "jobc secret set A")
		wantError(t, v.Remove("bob", "A"), ErrNotFound, "A")
		must(0, v.Remove("ann", "B"))
		wantError(t, open(v, "ann", "B"), ErrNotFound, "B")
		wantValue(t, v, "bob", "B", "bob's")
		if mode := must(os.Stat(string(v.file))).Mode(); mode != 0o600 {
			t.Errorf("the key file has the mode %v", mode)
		}
	})
}

func TestAVariableLacksOneFinalNewline(t *testing.T) {
	v := newVault(t, storetest.Open(t, ""), true)
	for value, want := range map[string]string{"a": "a", "a\n": "a", "a\r\n": "a", "a\r": "a\r", "a\nb\n\n": "a\nb\n", "a \n": "a "} {
		must(0, set(v, "ann", "S", value))
		wantValue(t, v, "ann", "S", value)
		if got := must(v.Open("ann", &jobv1.RunJobRequest{Secrets: []string{"V=S"}})).Env["V"]; got != want {
			t.Errorf("%q gave the variable %q", value, got)
		}
	}
	for _, value := range []string{planted + "\x00", planted + "\xff"} {
		must(0, set(v, "ann", "S", value))
		wantValue(t, v, "ann", "S", value)
		wantError(t, open(v, "ann", "S"), ErrUnusable, "S as a variable")
	}
}

func TestLimitsAndMistakes(t *testing.T) {
	v := newVault(t, storetest.Open(t, ""), true)
	for _, name := range []string{"", "..", "a/b", "1a", "A\n", "T=" + planted, strings.Repeat("a", 65)} {
		wantError(t, set(v, "ann", name, "x"), policy.ErrInvalid, "a secret's name")
	}
	wantError(t, set(v, "ann", "S", "\n"), policy.ErrInvalid, "empty")
	wantError(t, set(v, "ann", "S", strings.Repeat("x", maxValueBytes+1)), policy.ErrInvalid, "64 KiB")
	for i := range maxPerUser {
		must(0, set(v, "ann", fmt.Sprint("S", i), "x"))
	}
	wantError(t, set(v, "ann", "more", "x"), ErrTooMany, "256")
	must(0, errors.Join(set(v, "ann", "S0", strings.Repeat("x", maxValueBytes)), set(v, "bob", "more", "x")))

	check := func(entries ...string) error { return v.CheckRequest("ann", &jobv1.RunJobRequest{Secrets: entries}) }
	must(0, check("S0", "S0", "V=S0"))
	wantError(t, check("more"), ErrNotFound, "more")
	wantError(t, check("V="+planted), ErrNotFound, `the variable "V"`)
	wantError(t, check("S0", "S0=S1"), policy.ErrInvalid, "two secrets")
	wantError(t, check(strings.Repeat("V", 257)+"=S0"), policy.ErrInvalid, "256 bytes")
	wantError(t, check(make([]string, maxPerJob+1)...), policy.ErrInvalid, "limit of 64")
	wantError(t, v.CheckRequest("ann", &jobv1.RunJobRequest{SecretFiles: []string{"more"}}), ErrNotFound, "more")
}

func TestARowOpensOnlyUnderItsOwnName(t *testing.T) {
	inEachStore(t, func(t *testing.T, v *Vault) {
		must(0, errors.Join(set(v, "ann", "S", planted), set(v, "ann", "T", "t"), set(v, "bob", "S", "s")))
		execute(v, `UPDATE secrets SET sealed = (SELECT sealed FROM secrets WHERE owner = 'ann' AND name = 'S')`)
		wantError(t, open(v, "bob", "S"), ErrUnusable, "damaged")
		wantError(t, open(v, "ann", "T"), ErrUnusable, "damaged")

		// The rekey fails after it has changed the first row, and that row still opens.
		_, err := v.Rekey()
		wantError(t, err, ErrUnusable, `"ann": cannot use the secret T`)
		wantValue(t, v, "ann", "S", planted)
	})
}

func TestARekeyBesideSetsAndLaunches(t *testing.T) {
	inEachStore(t, func(t *testing.T, v *Vault) {
		must(0, set(v, "ann", "S", planted))
		before := newVault(t, v.db, true)
		copyKeys(v, before)
		const rounds = 10
		var all sync.WaitGroup
		for i := range rounds {
			all.Go(func() { must(v.Rekey()) })
			all.Go(func() { must(0, set(v, "bob", fmt.Sprint("S", i), fmt.Sprint(i))) })
			all.Go(func() {
				for range rounds {
					wantValue(t, v, "ann", "S", planted)
				}
			})
		}
		all.Wait()
		for i := range rounds {
			wantValue(t, v, "bob", fmt.Sprint("S", i), fmt.Sprint(i))
		}
		if left := must(v.file.Recipients()); len(left) != 1 {
			t.Errorf("the file has %q", left)
		}
		wantError(t, open(before, "ann", "S"), ErrNoKey, "secret_key")
	})
}

func TestARekeyThatWasCutShort(t *testing.T) {
	inEachStore(t, func(t *testing.T, v *Vault) {
		must(0, set(v, "ann", "S", planted))
		must(0, v.file.AddKey(v.db)) // it got as far as the new key
		must(0, set(v, "ann", "T", "t"))
		wantValue(t, v, "ann", "S", planted)
		must(0, v.db.Write(func(tx *store.Tx) error { // and then as far as the rows
			_, err := resealAll(tx, must(v.file.read()))
			return err
		}))
		wantValue(t, v, "ann", "T", "t")
		if count := must(v.Rekey()); count != 2 {
			t.Errorf("it encrypted %d", count)
		}
		wantValue(t, v, "ann", "S", planted)
	})
}

func TestNodesShareOneKey(t *testing.T) {
	url := pgtest.Database(t)
	a := newVault(t, storetest.Open(t, url), false)
	b := newVault(t, storetest.Open(t, url), false)
	wantError(t, set(a, "ann", "S", planted), ErrNoKey, "jobd secrets new-key")
	must(0, errors.Join(a.file.AddKey(a.db), set(a, "ann", "S", planted)))
	wantError(t, set(b, "ann", "T", "t"), ErrNoKey, "another node")
	wantError(t, b.file.AddKey(b.db), ErrNoKey, "another node")
	_, err := a.Rekey()
	wantError(t, err, errNoNewKey, "new-key")

	// Until the rekey, a new key is not used, so a node that lacks it goes on working.
	copyKeys(a, b)
	must(0, errors.Join(a.file.AddKey(a.db), set(a, "ann", "T", "t")))
	wantValue(t, b, "ann", "T", "t")
	must(a.Rekey())
	wantError(t, open(b, "ann", "S"), ErrNoKey, "another node")
	copyKeys(a, b)
	wantValue(t, b, "ann", "S", planted)
}

func TestALostKey(t *testing.T) {
	inEachStore(t, func(t *testing.T, v *Vault) {
		must(0, set(v, "ann", "S", planted))
		if lost := must(v.DiscardLost()); len(lost) != 0 {
			t.Errorf("with its key, %v was discarded", lost)
		}
		must(0, os.WriteFile(string(v.file), []byte(planted), 0o600))
		_, err := v.DiscardLost()
		wantError(t, err, ErrNoKey, "line 1")

		must(0, os.Remove(string(v.file)))
		wantError(t, set(v, "ann", "T", "t"), ErrNoKey, "jobd secrets discard")
		_, err = v.Rekey()
		wantError(t, err, ErrNoKey, "jobd secrets discard")
		if _, err := os.Stat(string(v.file)); err == nil {
			t.Error("a key was made, although the stored secret needs another")
		}
		if len(must(v.Lost())) != 1 || len(must(v.DiscardLost())) != 1 || len(must(v.List("ann"))) != 0 {
			t.Error("the secret was not listed, and then discarded")
		}
		must(0, set(v, "ann", "S", "again"))
		wantValue(t, v, "ann", "S", "again")
	})
}
