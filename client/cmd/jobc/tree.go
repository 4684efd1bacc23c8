package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// maxIndent keeps a chain of processes from taking the square of its length to print.
const maxIndent = 32

// process is what the events tell of one. A parent that has had no event yet has only its pid.
type process struct {
	pid           int32
	forked, ended time.Time
	command       string
	outcome       string
	placed        bool // among its parent's children
	children      []*process
}

// tree gathers one attempt's events.
type tree struct {
	root    process // the shim
	living  map[int32]*process
	all     []*process
	remarks []string
}

func (t *tree) find(pid int32) *process {
	if pid <= 1 {
		return &t.root
	}
	if t.living == nil {
		t.living = map[int32]*process{}
	}
	if t.living[pid] == nil {
		t.living[pid] = &process{pid: pid}
		t.all = append(t.all, t.living[pid])
	}
	return t.living[pid]
}

func (t *tree) add(e *jobv1.TraceEvent) {
	if e.GetKind() == jobv1.TraceEvent_KIND_DROPPED || e.GetKind() == jobv1.TraceEvent_KIND_INTERRUPTED {
		t.remarks = append(t.remarks, eventLine(e))
		return
	}
	p := t.find(e.GetPid())
	if p == &t.root {
		return
	}
	if !p.placed { // a later event may name the shim, which adopts orphans
		parent := t.find(e.GetParentPid())
		p.placed = true
		p.forked = cmp.Or(e.GetForkedAt(), e.GetTime()).AsTime()
		parent.children = append(parent.children, p)
	}
	p.command = cmp.Or(p.command, quote(e.GetCommand())+" (forked)")
	switch e.GetKind() {
	case jobv1.TraceEvent_KIND_EXEC:
		p.command = execLine(e)
	case jobv1.TraceEvent_KIND_OOM_KILL:
		p.outcome = "oom-killed"
	case jobv1.TraceEvent_KIND_EXIT:
		p.ended = e.GetTime().AsTime()
		p.outcome = cmp.Or(p.outcome, exitWords(e))
		delete(t.living, p.pid)
	default:
	}
}

// lines draws it. unended is the word for a process whose exit was not seen.
func (t *tree) lines(unended string) []string {
	var start time.Time
	tops := slices.Clone(t.root.children)
	for _, p := range t.all {
		if !p.placed {
			tops = append(tops, p)
		} else if start.IsZero() || p.forked.Before(start) {
			start = p.forked
		}
	}
	rows := [][]string{{"PID", "START", "RAN", "ENDED", "PROCESS"}}
	var draw func(siblings []*process, indent []string)
	draw = func(siblings []*process, indent []string) {
		slices.SortStableFunc(siblings, func(a, b *process) int { return a.forked.Compare(b.forked) })
		for i, p := range siblings {
			branch := "├─ "
			below := "│  "
			began := "-"
			ran := "-"
			if indent == nil {
				branch = ""
				below = ""
			} else if i == len(siblings)-1 {
				branch = "└─ "
				below = "   "
			}
			if p.placed {
				began = "+" + span(p.forked.Sub(start))
			}
			if !p.ended.IsZero() {
				ran = span(p.ended.Sub(p.forked))
			}
			rows = append(rows, []string{fmt.Sprint(p.pid), began, ran, cmp.Or(p.outcome, unended), strings.Join(indent, "") + branch + cmp.Or(p.command, "?")})
			draw(p.children, append(slices.Clone(indent[:min(len(indent), maxIndent)]), below))
		}
	}
	draw(tops, nil)
	return append(columns(rows...), t.remarks...)
}
