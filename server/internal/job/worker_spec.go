package job

import (
	"cmp"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/placeholder"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// HoldTimeout is how long a job with hold_output waits for a reader that is absent.
const HoldTimeout = time.Minute

// ForWorker returns the spec in the terms of package worker. This is the one place where a job's options are
// handed over: admission checks the result, and the runner adds the files and the image and then starts it.
//
// The API's enums have the same numbers as the worker's, and a test holds them to that.
func (s Spec) ForWorker(runtime worker.Runtime) worker.Spec {
	request := s.Request
	spec := worker.Spec{
		Runtime:        runtime,
		Image:          workerImage(request, runtime),
		Program:        request.GetProgram(),
		Args:           request.GetArgs(),
		Env:            request.GetEnv(),
		WorkDir:        request.GetWorkdir(),
		RunAs:          request.GetRunAs(),
		Here:           workerHere(request.GetHere()),
		Limits:         workerLimits(request.GetLimits()),
		ReservesMemory: s.Reserve.Memory > 0,
		Timeout:        request.GetTimeout().AsDuration(),
		CPUTime:        request.GetCpuTime().AsDuration(),
		IdleTimeout:    request.GetIdleTimeout().AsDuration(),
		OutputCap:      request.GetOutputCap(),
		SystemFiles:    request.GetFiles() == jobv1.Files_FILES_SYSTEM,
		User:           request.GetUser(),
		Network:        worker.Sharing(request.GetNetwork()),
		Tmp:            worker.Sharing(request.GetTmp()),
		MergeStderr:    request.GetMergeStderr(),
		Stdin:          request.GetStdin(),
		Terminal:       TerminalSize(request.GetTerminal()),
		OutputFiles:    worker.OutputFiles{Stdout: request.GetStdoutFile(), Stderr: request.GetStderrFile(), Append: request.GetAppendOutput()},
		Inputs:         map[string]string{},
		Vars:           map[string]string{},
		Secrets:        emptySecrets(request),
	}
	if request.GetGrace() != nil {
		spec.Grace = new(request.GetGrace().AsDuration())
	}
	if warning := request.GetTimeoutWarning(); warning != nil {
		signal, _ := ParseSignal(warning) // admission has parsed the same
		spec.Warning = &worker.Warning{Signal: signal, Before: warning.GetBefore().AsDuration()}
	}
	for _, mount := range request.GetMounts() {
		spec.Mounts = append(spec.Mounts, worker.Mount{
			Source:   mount.GetSource(),
			Target:   mount.GetTarget(),
			ReadOnly: mount.GetReadOnly(),
		})
	}
	if request.GetHoldOutput() {
		spec.HoldOutput = HoldTimeout
	}
	if len(request.GetSecrets()) > 0 { // by which a jobc within the job keeps from capturing their values
		spec.Vars["SECRET_VARIABLES"] = strings.Join(request.GetSecrets(), "\n")
	}
	if s.Member != nil {
		spec.Vars["INDEX"] = strconv.FormatInt(s.Member.Index, 10)
		spec.Vars["ITEM"] = s.Member.Value()
	}
	for i := range s.Columns {
		spec.Vars[placeholder.Variable(s.Columns, i)] = s.Member.Values[i]
	}
	return spec
}

// emptySecrets returns a request's secrets with no values, which only the runner reads.
func emptySecrets(request *jobv1.RunJobRequest) worker.Secrets {
	secrets := worker.Secrets{Env: map[string]string{}, Files: map[string][]byte{}}
	for _, entry := range request.GetSecrets() {
		variable, _ := SplitSecret(entry)
		secrets.Env[variable] = ""
	}
	for _, name := range request.GetSecretFiles() {
		secrets.Files[name] = nil
	}
	return secrets
}

// SplitSecret takes one of a request's secrets, which is NAME or VARIABLE=NAME.
func SplitSecret(entry string) (variable, name string) {
	variable, name, renamed := strings.Cut(entry, "=")
	if !renamed {
		return entry, entry
	}
	return variable, name
}

// HasSecrets reports whether a request names any secret, as a variable or as a file.
func HasSecrets(request *jobv1.RunJobRequest) bool {
	return len(request.GetSecrets())+len(request.GetSecretFiles()) > 0
}

func workerLimits(limits *jobv1.Limits) worker.Limits {
	return worker.Limits{
		CPUs:             limits.GetCpus(),
		MemoryBytes:      limits.GetMemoryBytes(),
		IOBytesPerSecond: limits.GetIoBytesPerSecond(),
		Pids:             limits.GetPids(),
		OutputBytes:      limits.GetOutputBytes(),
		DiskBytes:        limits.GetDiskBytes(),
	}
}

// workerImage returns nil for a job that has no image.
func workerImage(request *jobv1.RunJobRequest, runtime worker.Runtime) *worker.Image {
	if request.GetRootfs() != "" {
		return &worker.Image{Layers: []string{filepath.Clean(request.GetRootfs())}}
	}
	if request.GetImage() == "" {
		return nil
	}
	reference, err := image.Parse(request.GetImage())
	if err == nil && runtime != nil && runtime.Capabilities().Remote {
		// The remote engine must pull the very reference that the policy has allowed, so it gets the normalised one.
		return &worker.Image{Name: reference.String(), Pull: request.GetPull(), NoEntrypoint: request.GetNoEntrypoint()}
	}
	// The image's content is not known until the runner has pulled it. This stand-in passes the worker's checks.
	return &worker.Image{Layers: []string{"/image"}, Command: []string{"-"}}
}

// TerminalSize returns the nearest size that a terminal can have, or nil for nil.
func TerminalSize(size *jobv1.TerminalSize) *worker.TerminalSize {
	if size == nil {
		return nil
	}
	return &worker.TerminalSize{
		Rows:    uint16(min(cmp.Or(size.GetRows(), 24), math.MaxUint16)),
		Columns: uint16(min(cmp.Or(size.GetColumns(), 80), math.MaxUint16)),
	}
}
