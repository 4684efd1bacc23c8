package cluster

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"

	"github.com/jobd/jobd/server/internal/files"
)

const nodeFileVersion = 1

// NodeFile says which node a state directory belongs to. Under another name or database, the jobs that are running
// from that directory would be taken for strays and killed.
type NodeFile struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Name    string `json:"name"`
	// Identity is random, and tells this directory from another that uses the same name.
	Identity string `json:"identity"`
}

// NodeFilePath returns where a state directory has its [NodeFile].
func NodeFilePath(stateDir string) string { return filepath.Join(stateDir, "node.json") }

// ReadNodeFile returns the zero value for a directory that belongs to no node.
func ReadNodeFile(stateDir string) (NodeFile, error) {
	path := NodeFilePath(stateDir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return NodeFile{}, nil
	}
	if err != nil {
		return NodeFile{}, err
	}
	var file NodeFile
	if err := json.Unmarshal(data, &file); err != nil {
		return file, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if file.Version > nodeFileVersion {
		return file, fmt.Errorf("a newer release wrote %s", path)
	}
	return file, nil
}

// ClaimStateDir makes a state directory a node's, or checks that it is. It returns the directory's identity.
func ClaimStateDir(stateDir, cluster, name string) (identity string, _ error) {
	file, err := ReadNodeFile(stateDir)
	switch {
	case err != nil:
		return "", err
	case file.Identity == "":
		file = NodeFile{Version: nodeFileVersion, Cluster: cluster, Name: name, Identity: rand.Text()}
		return file.Identity, file.write(stateDir)
	case file.Cluster != cluster:
		return "", fmt.Errorf("%s belongs to another cluster than this database's; check --database, or give another --state-dir", stateDir)
	case file.Name != name:
		return "", fmt.Errorf("%s belongs to the node %s; give that as --node-name, or another --state-dir", stateDir, file.Name)
	}
	return file.Identity, nil
}

func (f NodeFile) write(stateDir string) error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if err := atomicwriter.WriteFile(NodeFilePath(stateDir), data, 0o600); err != nil {
		return err
	}
	return files.Sync(stateDir)
}
