package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Entry is a user's or a group's table in the file. job.v1.Policy describes the keys.
type Entry struct {
	Role         Role      `toml:"role"`
	Scope        Scope     `toml:"scope"`
	Groups       []string  `toml:"groups"`
	Allow        []string  `toml:"allow"`
	RunAs        string    `toml:"run_as"`
	LocalAccount string    `toml:"local_account"`
	Networks     []Network `toml:"networks"`
	Pools        []string  `toml:"pools"`
	HostTmp      *bool     `toml:"host_tmp"`
	Files        Files     `toml:"files"`
	Consume      []string  `toml:"consume"`

	Images  []string `toml:"images"`
	Mounts  []string `toml:"mounts"`
	Devices []string `toml:"devices"`
	MaxGPUs *int32   `toml:"max_gpus"`

	MaxRunning  *int32   `toml:"max_running"`
	MaxPriority *int32   `toml:"max_priority"`
	Share       *float64 `toml:"share"`

	MaxCPUs   *float64    `toml:"max_cpus"`
	MaxMemory *Size       `toml:"max_memory"`
	MaxIO     *Size       `toml:"max_io"`
	MaxPids   *int64      `toml:"max_pids"`
	MaxOutput *StrictSize `toml:"max_output"`
	MaxDisk   *StrictSize `toml:"max_disk"`

	TotalCPUs   *float64    `toml:"total_cpus"`
	TotalMemory *Size       `toml:"total_memory"`
	TotalPids   *int64      `toml:"total_pids"`
	TotalDisk   *StrictSize `toml:"total_disk"`

	// Flagged is whether --allow names the user, which makes an operator of one who has no role.
	Flagged bool `toml:"-"`
	// FlagOnly is whether nothing else in the config does, so that the store may hold the rest.
	FlagOnly bool `toml:"-"`
}

// Policy returns the entry as the API has it.
func (e Entry) Policy() *jobv1.Policy {
	p := &jobv1.Policy{
		Role:                e.Role.Value,
		Scope:               e.Scope.Value,
		Groups:              slices.Clone(e.Groups),
		Allow:               slices.Clone(e.Allow),
		RunAs:               e.RunAs,
		LocalAccount:        e.LocalAccount,
		HostTmp:             e.HostTmp,
		Files:               e.Files.Value,
		MaxCpus:             e.MaxCPUs,
		MaxMemoryBytes:      (*int64)(e.MaxMemory),
		MaxIoBytesPerSecond: (*int64)(e.MaxIO),
		MaxPids:             e.MaxPids,
		MaxOutputBytes:      (*int64)(e.MaxOutput),
		TotalCpus:           e.TotalCPUs,
		TotalMemoryBytes:    (*int64)(e.TotalMemory),
		TotalPids:           e.TotalPids,
		MaxRunning:          e.MaxRunning,
		MaxPriority:         e.MaxPriority,
		Images:              slices.Clone(e.Images),
		Mounts:              slices.Clone(e.Mounts),
		Devices:             slices.Clone(e.Devices),
		MaxGpus:             e.MaxGPUs,
		MaxDiskBytes:        (*int64)(e.MaxDisk),
		TotalDiskBytes:      (*int64)(e.TotalDisk),
		Share:               e.Share,
	}
	for _, network := range e.Networks {
		p.Networks = append(p.Networks, network.Value)
	}
	for _, pool := range e.Pools {
		p.Pools = append(p.Pools, strings.ToLower(pool))
	}
	for _, pool := range e.Consume {
		p.Consume = append(p.Consume, strings.ToLower(pool))
	}
	return p
}

// check refuses the empty lists that would read as absent, and so allow more than they seem to.
func (e Entry) check() error {
	if slices.ContainsFunc([][]string{e.Allow, e.Pools, e.Images, e.Mounts, e.Devices}, isEmpty) || isEmpty(e.Networks) {
		return errors.New(`allow, pools, networks, images, mounts and devices cannot be empty lists; leave one out for its default, write networks = ["none"], or give the role viewer`)
	}
	return nil
}

func isEmpty[T any](list []T) bool { return list != nil && len(list) == 0 }

// These are the API's enums, as words in any letter case. As integers they would accept numbers too.
type (
	// Role is admin, operator or viewer.
	Role struct {
		Value jobv1.Role `toml:"-"`
	}
	// Scope is own or all.
	Scope struct {
		Value jobv1.Scope `toml:"-"`
	}
	// Files is host or system.
	Files struct {
		Value jobv1.Files `toml:"-"`
	}
	// Network is none, host or bridge.
	Network struct {
		Value jobv1.Network `toml:"-"`
	}
)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Role) UnmarshalText(text []byte) error {
	return parseWord(&r.Value, text, "ROLE_", jobv1.Role_name)
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Scope) UnmarshalText(text []byte) error {
	return parseWord(&s.Value, text, "SCOPE_", jobv1.Scope_name)
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Network) UnmarshalText(text []byte) error {
	return parseWord(&n.Value, text, "NETWORK_", jobv1.Network_name)
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (f *Files) UnmarshalText(text []byte) error {
	return parseWord(&f.Value, text, "FILES_", jobv1.Files_name)
}

func parseWord[T ~int32](into *T, text []byte, prefix string, names map[int32]string) error {
	var words []string
	for _, number := range slices.Sorted(maps.Keys(names))[1:] { // 0 is unspecified
		word := strings.ToLower(strings.TrimPrefix(names[number], prefix))
		words = append(words, word)
		if strings.EqualFold(word, string(text)) {
			*into = T(number)
			return nil
		}
	}
	return fmt.Errorf("%q is not one of %s", text, strings.Join(words, ", "))
}

// parseAllow reads NAME:/PATH:/PATH. The name may be a URI, whose "://" starts no path.
func parseAllow(flag string) (name string, paths []string, _ error) {
	for i := range flag {
		rest := flag[i:]
		if i > 0 && strings.HasPrefix(rest, ":/") && !strings.HasPrefix(rest, "://") {
			return flag[:i], strings.Split(rest[1:], ":"), nil
		}
	}
	return "", nil, fmt.Errorf("--allow is %q, but must be a user and absolute paths, such as alice:/usr/bin/:/opt/", flag)
}
