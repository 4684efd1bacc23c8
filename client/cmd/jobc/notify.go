package main

import jobv1 "github.com/jobd/jobd/gen/job/v1"

type notifyFlags struct {
	Notify   []string `sep:"none" placeholder:"NAME" help:"Send a message there when all of it has ended. jobc notify lists the names."`
	NotifyOn string   `placeholder:"end|failure|success" help:"Send that after any end (the default), or only after one kind."`
}

// wish returns the flags as a request or a flow has them.
func (f *notifyFlags) wish() (destinations []string, on jobv1.NotifyOn, _ error) {
	number, err := parseEnum("--notify-on", f.NotifyOn, "NOTIFY_ON_", jobv1.NotifyOn_value, "end, failure or success")
	return f.Notify, jobv1.NotifyOn(number), err
}

type notifyCommand struct{}

// describeNotify adds where a job's end is told.
func describeNotify(sheet, *jobv1.RunJobRequest) {}
