package overwinrm

import (
	"slices"
	"testing"
)

func TestOnlyAWholeReplyToTheLatestRequestCounts(t *testing.T) {
	a := agent{number: 7, unread: []byte("noise\n6 7 ok Yg==\n7 12 ok Yg==\n7 7 ok Y!==\n7 8 ok YQ")}
	if got := a.takeReply(); got != nil {
		t.Fatalf("got %q", got)
	}
	a.unread = append(a.unread, "== \r\n"...)
	if got := a.takeReply(); !slices.Equal(got, []string{"ok", "a", ""}) {
		t.Errorf("got %q", got)
	}
}

func TestExitCodesKeepTheir32Bits(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "256": 256, "-1073741819": -1073741819} {
		if exit, err := parseExit(text); err != nil || exit.Code != want || exit.Signal != 0 {
			t.Errorf("%s: %+v, %v", text, exit, err)
		}
	}
	for _, text := range []string{"", "x", "4294967296"} {
		if exit, err := parseExit(text); err == nil {
			t.Errorf("%q: %+v", text, exit)
		}
	}
}

func TestListedNamesAreNotTrusted(t *testing.T) {
	for want, names := range map[bool][]string{
		true:  {"a", ".git", "a b.é", "console", "com10", "a.nul", "[x]"},
		false: {"", ".", "..", "a/b", `a\b`, "a:b", "a*", "a\n", "a.", "a ", "\xff", "NUL", "aux.tar.gz", "con .txt", "Com1", "lpt²", "CONOUT$"},
	} {
		for _, name := range names {
			if _, err := parseEntry("dir", []string{name, "False", "0"}); (err == nil) != want {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
}
