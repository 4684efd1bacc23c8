//go:build linux

package main

import (
	"testing"

	"github.com/jobd/jobd/e2e/transcript"
)

func TestMain(m *testing.M) { transcript.Main(m, "jobc", main) }

func TestTranscripts(t *testing.T) { transcript.Run(t, "jobc") }
