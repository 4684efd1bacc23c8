package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

const maxEntryBytes = 64 << 10

// MaxPriority bounds a job's priority, in both directions.
const MaxPriority = 1000

// resolve lays an entry over its groups. Their lists are joined, and otherwise the first group wins.
// After an error the user has no policy and no permissions.
func (u Users) resolve(name string, source jobv1.User_Source, entry *jobv1.Policy, fallback jobv1.Role) (User, error) {
	user := User{User: &jobv1.User{Name: name, Source: source, Entry: entry}}
	p := &jobv1.Policy{}
	for _, name := range entry.GetGroups() {
		group, ok := u.config.Groups[name]
		if !ok { // to go on without it would lift its restrictions
			return user, fmt.Errorf("the config has no group %.100q", name)
		}
		joined := &jobv1.Policy{}
		proto.Merge(p, &jobv1.Policy{
			Allow:    group.Allow,
			Networks: group.Policy().Networks,
			Pools:    group.Policy().Pools,
			Consume:  group.Policy().Consume,
			Images:   group.Images,
			Mounts:   group.Mounts,
			Devices:  group.Devices,
		})
		override(joined, group.Policy())
		override(joined, p)
		p = joined
	}
	override(p, entry)
	p.Role = cmp.Or(p.GetRole(), fallback)
	if roles[p.GetRole()] == nil {
		return user, errors.New("it needs a role: admin, operator or viewer")
	}
	if p.GetRole() == jobv1.Role_ROLE_ADMIN && p.GetScope() == jobv1.Scope_SCOPE_OWN {
		return user, errors.New("an admin's scope is all")
	}
	if p.GetRole() == jobv1.Role_ROLE_OPERATOR {
		p.Scope = cmp.Or(p.GetScope(), jobv1.Scope_SCOPE_OWN)
	}
	p.Scope = cmp.Or(p.GetScope(), jobv1.Scope_SCOPE_ALL)
	user.Policy = p
	for _, permission := range roles[p.GetRole()] {
		user.Permissions = append(user.Permissions, string(permission))
	}
	if len(p.GetConsume()) > 0 || user.IsAdmin() {
		user.Permissions = append(user.Permissions, string(Consume))
	}
	return user, nil
}

// override replaces each field of p that is set in with.
func override(p, with *jobv1.Policy) {
	for field, value := range proto.CloneOf(with).ProtoReflect().Range {
		p.ProtoReflect().Set(field, value)
	}
}

// validate checks an entry's own fields.
func (u Users) validate(p *jobv1.Policy) error {
	unknownNetwork := slices.ContainsFunc(p.GetNetworks(), func(n jobv1.Network) bool { return n == 0 || jobv1.Network_name[int32(n)] == "" })
	if len(p.ProtoReflect().GetUnknown()) > 0 || jobv1.Scope_name[int32(p.GetScope())] == "" || unknownNetwork || jobv1.Files_name[int32(p.GetFiles())] == "" {
		return errors.New("it has a field or a value that this server does not know")
	}
	if proto.Size(p) > maxEntryBytes {
		return errors.New("it is larger than the limit of 64 KiB")
	}
	for _, path := range p.GetAllow() {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("%.100q in allow is not an absolute path", path)
		}
	}
	for _, pool := range p.GetPools() {
		if _, ok := u.config.Pools[pool]; !ok {
			return fmt.Errorf("there is no pool %.100q", pool)
		}
	}
	for _, pool := range p.GetConsume() {
		if !u.config.Pools[pool].Kind().HasConsumers() {
			return fmt.Errorf("%.100q in consume is no external pool", pool)
		}
	}
	if p.GetMaxRunning() < 0 || max(p.GetMaxPriority(), -p.GetMaxPriority()) > MaxPriority {
		return fmt.Errorf("max_running is negative, or max_priority is not from -%d to %[1]d", MaxPriority)
	}
	shareInRange := p.GetShare() >= 0.001 && p.GetShare() <= 1000
	if p.Share != nil && !shareInRange {
		return fmt.Errorf("share is %v, but must be from 0.001 to 1000", p.GetShare())
	}
	totals := totalsOf(p)
	return cmp.Or(validateSandboxKeys(p), ceilingsOf(p).Check(), worker.Limits{
		CPUs:        totals.CPUs,
		MemoryBytes: totals.MemoryBytes,
		Pids:        totals.Pids,
		DiskBytes:   p.GetTotalDiskBytes(),
	}.Check())
}

func ceilingsOf(p *jobv1.Policy) worker.Limits {
	return worker.Limits{
		CPUs:             p.GetMaxCpus(),
		MemoryBytes:      p.GetMaxMemoryBytes(),
		IOBytesPerSecond: p.GetMaxIoBytesPerSecond(),
		Pids:             p.GetMaxPids(),
		OutputBytes:      p.GetMaxOutputBytes(),
		DiskBytes:        p.GetMaxDiskBytes(),
	}
}

func totalsOf(p *jobv1.Policy) worker.Totals {
	return worker.Totals{CPUs: p.GetTotalCpus(), MemoryBytes: p.GetTotalMemoryBytes(), Pids: p.GetTotalPids()}
}

// Confine gives a spec the user's allow-list, unless it has an image, and puts it with their other
// jobs. It keeps each mount within the entry that grants it, so [Policy.CheckSandbox] must have passed them.
func (u User) Confine(spec *worker.Spec) {
	spec.Allow = u.GetPolicy().GetAllow()
	spec.Group = worker.Group{Name: u.GetName(), Totals: totalsOf(u.GetPolicy()), Share: u.Share()}
	if spec.Image != nil {
		spec.Allow = nil
	}
	for i, mount := range spec.Mounts {
		spec.Mounts[i].Within, _ = u.mountGrant(mount.Source, mount.ReadOnly)
	}
}
