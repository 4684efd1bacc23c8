package main

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/cni"
	"github.com/jobd/jobd/worker/image"
)

// workerConfig returns the settings for a worker that keeps its state in a directory.
func workerConfig(c *config.Config, dir string, log *slog.Logger) (worker.Config, error) {
	var openings []cni.Opening
	for _, text := range c.BridgeAllow {
		opening, err := cni.ParseOpening(text)
		if err != nil {
			return worker.Config{}, fmt.Errorf("--bridge-allow: %w", err)
		}
		openings = append(openings, opening)
	}
	bridge, err := cni.New(cni.Config{
		Openings:   openings,
		Dir:        filepath.Join(dir, "network"),
		PluginDirs: c.CNIPlugins,
		ConfigFile: c.CNIConfig,
		Subnet:     c.BridgeSubnet,
	})
	if err != nil {
		return worker.Config{}, fmt.Errorf("--cni-config or --bridge-subnet: %w", err)
	}
	return worker.Config{
		Dir:                dir,
		CgroupParent:       c.CgroupParent,
		Totals:             c.Totals(),
		SystemPaths:        c.SystemPaths,
		SubordinateIDs:     worker.IDRange(c.SubordinateIDs),
		NoTracing:          c.NoTrace,
		NamespacesOptional: c.Personal,
		Bridge:             bridge,
		Logger:             log,
	}, nil
}

func openImages(c *config.Config, stateDir string, log *slog.Logger) (*image.Store, error) {
	return image.Open(image.Config{
		Dir:      filepath.Join(stateDir, "images"),
		MaxBytes: int64(c.ImageCache),
		Insecure: c.InsecureRegistry,
		Logger:   log,
	})
}

// registryCredentials returns the files that logins to registries are read from, whether or not they exist yet.
func registryCredentials() (paths []string) {
	if os.Geteuid() != 0 { // jobs are then the account's own
		return nil
	}
	add := func(base, rest string) {
		if base != "" {
			paths = append(paths, filepath.Join(base, rest))
		}
	}
	add(os.Getenv("HOME"), ".docker/config.json")
	add(os.Getenv("DOCKER_CONFIG"), "config.json")
	add(os.Getenv("REGISTRY_AUTH_FILE"), "")
	add(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json")
	return paths
}

// describeRuntimes writes the lines of jobd check on runtimes, remote pools, the bridge and GPUs. It returns the runtimes' own warnings.
func describeRuntimes(out io.Writer, p *policy.Policy) (warnings []string) {
	for _, r := range p.Runtimes.Describe() {
		standing := "no: " + r.GetProblem()
		if r.GetProblem() == "" {
			standing = strings.TrimSpace("yes "+r.GetVersion()) + "; " + strings.Join(r.GetCapabilities(), ", ")
		}
		fmt.Fprintf(out, "Runtime %s:\t%s\n", r.GetName(), standing)
		warnings = append(warnings, r.GetWarnings()...)
	}
	for _, pool := range p.RemotePools() {
		fmt.Fprintf(out, "Pool %s:\t%s; not enforced: %s\n", pool.GetName(), pool.GetRuntime(), strings.Join(pool.GetUnenforced(), ", "))
		if settings := p.Config.Pools[pool.GetName()].Fleet; settings != nil {
			if _, err := fleet.FindPlugin(settings.Plugin); err != nil {
				warnings = append(warnings, fmt.Sprintf("the pool %s cannot create machines: %v", pool.GetName(), err))
			}
		}
	}
	bridge := "yes"
	if problem := p.BridgeProblem(); problem != "" {
		bridge = "no: " + problem
	}
	fmt.Fprintf(out, "Bridge:\t%s\nGPUs:\t%s\n", bridge, cmp.Or(strings.Join(p.Runtimes.GPUs(), ", "), "none"))
	return warnings
}
