package job

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

const defaultUmask = 0o022

// WithoutCaptured returns a request without the variables that it has captured from its submitter.
// It returns the request itself if that has none.
func WithoutCaptured(request *jobv1.RunJobRequest) *jobv1.RunJobRequest {
	if len(request.GetHere().GetVariables())+len(request.GetHere().GetRawVariables()) == 0 {
		return request
	}
	request = proto.CloneOf(request)
	request.Here.Variables = nil
	request.Here.RawVariables = nil
	return request
}

// HereAccount returns the account of a job that runs outside any sandbox, or "" for any other job.
func HereAccount(request *jobv1.RunJobRequest) string {
	if request.GetHere() == nil {
		return ""
	}
	return request.GetRunAs()
}

// workerHere returns nil for nil.
func workerHere(here *jobv1.Here) *worker.Here {
	if here == nil {
		return nil
	}
	converted := &worker.Here{Umask: defaultUmask, Rlimits: here.GetRlimits()}
	if here.Umask != nil {
		converted.Umask = int(here.GetUmask())
	}
	if here.Gid != nil {
		converted.GID = new(int(here.GetGid()))
	}
	for _, name := range slices.Sorted(maps.Keys(here.GetVariables())) {
		converted.Environ = append(converted.Environ, name+"="+here.GetVariables()[name])
	}
	for _, variable := range here.GetRawVariables() {
		converted.Environ = append(converted.Environ, string(variable))
	}
	return converted
}
