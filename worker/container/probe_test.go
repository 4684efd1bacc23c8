package container

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/jobd/jobd/worker"

	"github.com/jobd/jobd/e2e/testenv"
)

// The conformance suite, in package worker, runs the real programs. These scripts only stand for other versions.
func program(t *testing.T, script string) string {
	t.Helper()
	testenv.NeedRoot(t)
	path := t.TempDir() + "/program"
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestARuntimeSaysWhyItIsUnavailable(t *testing.T) {
	const runsc = "case $1 in --version) echo runsc version 1;; help) echo -pass-fd;; platforms) echo systrap; echo kvm;; esac"
	for want, runtime := range map[string]worker.Runtime{
		"/none/runc is not installed": Runc(RuncConfig{Program: "/none/runc"}),
		"is no runc":                  Runc(RuncConfig{Program: program(t, "echo crun version 1.8")}),
		"broken":                      Runc(RuncConfig{Program: program(t, "echo broken; exit 1")}),
		"too old":                     GVisor(GVisorConfig{Program: program(t, "echo runsc version 1")}),
		"has only systrap, kvm":       GVisor(GVisorConfig{Program: program(t, runsc), Platform: "trap"}),
		"not an absolute path":        GVisor(GVisorConfig{Program: program(t, runsc), Platform: "systrap", Root: "here"}),
	} {
		_, err := runtime.Probe(t.Context())
		if typed, ok := errors.AsType[*worker.UnavailableError](err); !ok || typed.Runtime != runtime.Name() || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestARuncWithKnownEscapesIsWarnedOf(t *testing.T) {
	for version, escapes := range map[string]int{
		"1.1.5+ds1": 4, "1.1.12": 3, "1.2.7": 3, "1.2.8": 0, "1.3.0-rc.1": 3, "1.3.2": 3, "1.3.3": 0, "1.4.0-rc.2": 3, "1.4.0-rc.3": 0, "1.4.0": 0, "1.10.0": 0,
	} {
		health, err := Runc(RuncConfig{Program: program(t, "echo runc version "+version)}).Probe(t.Context())
		if err != nil || health.Version != version || strings.Count(strings.Join(health.Warnings, ""), "CVE-") != escapes {
			t.Errorf("%s: %+v, %v", version, health, err)
		}
	}
}
