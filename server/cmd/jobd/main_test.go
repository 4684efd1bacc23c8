package main

import (
	"testing"

	"github.com/jobd/jobd/e2e/transcript"
)

func TestMain(m *testing.M) { transcript.Main(m, "jobd", main) }

func TestTranscripts(t *testing.T) { transcript.Run(t, "jobd") }
