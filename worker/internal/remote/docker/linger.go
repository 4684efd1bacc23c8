package docker

import (
	"archive/tar"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/target"
)

// An engine kills all of a container once its command has exited. So where jobd-shim can run there, the command is
// guest.Linger, which runs the job and then waits for the processes that it has left.

// These are beside the job's directory.
const (
	shimName   = "shim"
	reportName = "exit"
)

const maxReport = 16 << 10

func canRunShim(info system.Info) bool {
	return target.GoName(info.OSType) == runtime.GOOS && target.GoName(info.Architecture) == runtime.GOARCH
}

func (s *spec) lingerCommand(command []string) []string {
	return slices.Concat([]string{s.path(shimName), "linger", s.Linger.String(), s.path(reportName)}, command)
}

// packShim adds the program, and an empty file for its report.
func (s *spec) packShim(archive *tar.Writer) error {
	program, err := os.ReadFile(s.Shim)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{
		Name: path.Join(top, shimName),
		Mode: 0o755,
		Size: int64(len(program)),
	}); err != nil {
		return err
	}
	if _, err := archive.Write(program); err != nil {
		return err
	}
	return archive.WriteHeader(&tar.Header{Name: path.Join(top, reportName), Mode: 0o600, Uid: nobody, Gid: nobody})
}

// addReport adds what the shim has told to how the engine saw the container end. A kill can leave no report.
func (s *session) addReport(ctx context.Context, exit *control.Exit) error {
	var data []byte
	err := s.container.do(ctx, func() error {
		copied, err := s.container.api.CopyFromContainer(ctx, s.container.id, client.CopyFromContainerOptions{SourcePath: s.spec.path(reportName)})
		if errdefs.IsNotFound(err) { // the fetch says so if the whole container is gone
			return nil
		}
		if err != nil {
			return err
		}
		defer copied.Content.Close()
		archive := tar.NewReader(copied.Content)
		if _, err := archive.Next(); err != nil {
			return err
		}
		data, err = io.ReadAll(io.LimitReader(archive, maxReport))
		return err
	})
	var reported control.Exit
	if err != nil || exit.OOM != nil || json.Unmarshal(data, &reported) != nil {
		return err
	}
	if reported.StartError != nil && s.output.streams[0].offset == 0 {
		reported.StartError.Message = fmt.Sprintf("%.300s", reported.StartError.Message)
		*exit = control.Exit{StartError: reported.StartError}
		return nil
	}
	if reported.Code == exit.Code {
		exit.Signal = reported.Signal
	}
	// The job can write to the file, so its words are bounded.
	for _, killed := range reported.Leftovers.Killed[:min(len(reported.Leftovers.Killed), control.MaxKilled)] {
		exit.Leftovers.Add(killed)
	}
	exit.Leftovers.Count = max(exit.Leftovers.Count, reported.Leftovers.Count)
	return nil
}
