package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// maxIndent is the deepest that the tree is indented. Without it, a chain of processes would print the square of its length.
const maxIndent = 32

// process is what the trace tells of one process. A parent that has had no event yet has only its pid.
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

// find returns the living process with a pid, which it adds if it is new.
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

// add updates the tree with the next event of a trace.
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

// lines draws the tree. noExit is the outcome to show for a process whose exit was not seen.
func (t *tree) lines(noExit string) []string {
	d := drawing{noExit: noExit, rows: [][]string{{"PID", "START", "RAN", "ENDED", "PROCESS"}}}
	tops := slices.Clone(t.root.children)
	for _, p := range t.all {
		if !p.placed {
			tops = append(tops, p)
		} else if d.start.IsZero() || p.forked.Before(d.start) {
			d.start = p.forked
		}
	}
	d.addSiblings(tops, nil)
	return append(columns(d.rows...), t.remarks...)
}

// drawing is a tree as the rows of a table.
type drawing struct {
	start  time.Time // when the first process was forked
	noExit string
	rows   [][]string
}

// addSiblings adds processes, oldest first, each followed by its children. indent has a piece for each ancestor.
func (d *drawing) addSiblings(siblings []*process, indent []string) {
	slices.SortStableFunc(siblings, func(a, b *process) int { return a.forked.Compare(b.forked) })
	for i, p := range siblings {
		branch, below := branchOf(indent == nil, i == len(siblings)-1)
		began := "-"
		if p.placed {
			began = "+" + formatDuration(p.forked.Sub(d.start))
		}
		ran := "-"
		if !p.ended.IsZero() {
			ran = formatDuration(p.ended.Sub(p.forked))
		}
		label := strings.Join(indent, "") + branch + cmp.Or(p.command, "?")
		d.rows = append(d.rows, []string{fmt.Sprint(p.pid), began, ran, cmp.Or(p.outcome, d.noExit), label})

		kept := slices.Clone(indent[:min(len(indent), maxIndent)])
		d.addSiblings(p.children, append(kept, below))
	}
}

// branchOf returns the lines to draw before a process, and before its children.
func branchOf(isTop, isLast bool) (branch, below string) {
	switch {
	case isTop:
		return "", ""
	case isLast:
		return "└─ ", "   "
	default:
		return "├─ ", "│  "
	}
}
