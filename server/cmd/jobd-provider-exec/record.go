package main

import (
	"time"

	"github.com/jobd/jobd/server/provider"
)

const (
	create = "create"
	remove = "delete"
)

// record is an instance's latest command. It is kept until list tells the same story.
type record struct {
	Command  string    // create or remove
	Deadline time.Time `json:",omitzero"` // zero while it waits for its turn
	Ended    time.Time `json:",omitzero"` // when that was noticed
	Failure  string    `json:",omitzero"`
	Cut      bool      `json:",omitzero"` // it ended with its supervisor, and may have succeeded
	Doomed   bool      `json:",omitzero"` // delete follows this create
	Due      time.Time `json:",omitzero"` // until then, it may exist although list has yet to show it
}

func (r record) waiting() bool { return r.Deadline.IsZero() }
func (r record) running() bool { return !r.waiting() && r.Ended.IsZero() }

// judge weighs a record against a list that began at some time. It returns the instance's state, which is 0 if it is
// gone, and the record to keep, if any.
func (r record) judge(listed bool, began time.Time, lag time.Duration) (provider.State, *record) {
	overdue := began.Sub(r.Ended) > lag
	ended := !r.Ended.IsZero() && !r.Ended.After(began)
	switch {
	case !ended && r.Command == create && !r.Doomed:
		return provider.Creating, &r
	case !ended || r.Doomed:
		return provider.Deleting, &r
	case r.Command == create:
		return r.judgeCreated(listed, overdue)
	}
	return r.judgeDeleted(listed, overdue, began.Before(r.Due))
}

func (r record) judgeCreated(listed, overdue bool) (provider.State, *record) {
	switch {
	case listed && (r.Failure == "" || r.Cut):
		return provider.Running, nil
	case r.Failure == "" && !overdue:
		return provider.Creating, &r
	case r.Failure == "":
		r.Failure = "create succeeded, but list does not show the machine; it must be named $JOBD_INSTANCE"
	}
	r.Cut = false // a failure is final
	return provider.Failed, &r
}

func (r record) judgeDeleted(listed, overdue, due bool) (provider.State, *record) {
	switch {
	case r.Failure != "" && (listed || due):
		return provider.Failed, &r
	case !listed && overdue: // this includes a delete that failed because there was nothing to delete
		return 0, nil
	case !listed:
		return 0, &r
	case !overdue:
		return provider.Deleting, &r
	}
	r.Failure = "delete succeeded, but list still shows the machine"
	return provider.Failed, &r
}
