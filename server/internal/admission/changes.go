package admission

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
)

// fixedFields are those of a stored request that neither an edit nor a retry may change.
var fixedFields = []string{"key", "upload", "hold_output", "private",
	"array", "array.range", "array.items", "array.columns", "array.rows", "array.numbered"}

// Changes says how an edited job, or a retry, differs from the stored one.
type Changes struct {
	// Set, which may be nil, has the fields that are replaced.
	Set *jobv1.RunJobRequest
	// Unset names the fields that are cleared first, such as timeout, limits.cpus or env.TOKEN.
	Unset []string
}

// Fields names what is changed. For a map it leaves the key out, and so it never repeats a user's text.
func (c Changes) Fields() []string {
	var paths []string
	for _, path := range c.Unset {
		paths = append(paths, canonicalPath(path))
	}
	for field, value := range c.Set.ProtoReflect().Range {
		if !isChangedByParts(field) {
			paths = append(paths, string(field.Name()))
			continue
		}
		for part := range value.Message().Range {
			paths = append(paths, string(field.Name()+"."+part.Name()))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// touches reports whether any of some fields is changed.
func (c Changes) touches(paths ...string) bool {
	return slices.ContainsFunc(c.Fields(), func(path string) bool { return slices.Contains(paths, path) })
}

func isChangedByParts(field protoreflect.FieldDescriptor) bool {
	return field.Name() == "limits" || field.Name() == "array"
}

// findField takes a field's name as in the schema or as in JSON. It returns nil if there is none.
func findField(message protoreflect.MessageDescriptor, name string) protoreflect.FieldDescriptor {
	return cmp.Or(message.Fields().ByName(protoreflect.Name(name)), message.Fields().ByJSONName(name))
}

// canonicalPath returns a path of [Changes.Unset] as the schema spells it, or "" if it names no field.
func canonicalPath(path string) string {
	name, rest, hasRest := strings.Cut(path, ".")
	field := findField((*jobv1.RunJobRequest)(nil).ProtoReflect().Descriptor(), name)
	switch {
	case field == nil:
		return ""
	case !hasRest || field.IsMap():
		return string(field.Name())
	case !isChangedByParts(field) || findField(field.Message(), rest) == nil:
		return ""
	}
	return string(field.Name() + "." + findField(field.Message(), rest).Name())
}

// check refuses the changes that could not be made to a request.
func (c Changes) check(request *jobv1.RunJobRequest) error {
	for _, path := range c.Unset {
		if canonicalPath(path) == "" {
			return policy.Invalid("a job's request has no field %.80q", path)
		}
	}
	for _, path := range c.Fields() {
		switch {
		case slices.Contains(fixedFields, path):
			return policy.Invalid("a job's %s cannot be changed; submit a new job", path)
		case strings.HasPrefix(path, "array.") && request.GetArray() == nil:
			return policy.Invalid("the job is not an array, so it has no %s", strings.TrimPrefix(path, "array."))
		}
	}
	return nil
}

// layOver changes a request.
func (c Changes) layOver(request *jobv1.RunJobRequest) {
	target := request.ProtoReflect()
	for _, path := range c.Unset {
		clearPath(target, path)
		if name, isVariable := strings.CutPrefix(path, "env."); isVariable {
			dropCaptured(request.GetHere(), name)
		}
	}
	if c.touches("delay", "start_at") { // the job waits for both, so the old one must not hold it up
		request.Delay = nil
		request.StartAt = nil
	}
	if c.Set.GetProgram() != "" {
		request.Args = nil
	}
	for field, value := range proto.CloneOf(c.Set).ProtoReflect().Range {
		switch {
		case field.IsMap():
			for key, entry := range value.Map().Range {
				target.Mutable(field).Map().Set(key, entry)
			}
		case isChangedByParts(field):
			for part, entry := range value.Message().Range {
				target.Mutable(field).Message().Set(part, entry)
			}
		default:
			target.Set(field, value)
		}
	}
	if len(request.GetNotify()) == 0 && !c.touches("notify_on") { // it goes with the last destination
		request.NotifyOn = jobv1.NotifyOn_NOTIFY_ON_UNSPECIFIED
	}
}

// dropCaptured takes a variable out of what a job has captured. It takes nil.
func dropCaptured(here *jobv1.Here, name string) {
	if here == nil {
		return
	}
	delete(here.GetVariables(), name)
	here.RawVariables = slices.DeleteFunc(here.GetRawVariables(), func(variable []byte) bool {
		return strings.HasPrefix(string(variable), name+"=")
	})
}

// clearPath takes a path that has passed [Changes.check].
func clearPath(request protoreflect.Message, path string) {
	name, rest, hasRest := strings.Cut(path, ".")
	field := findField(request.Descriptor(), name)
	switch {
	case !hasRest:
		request.Clear(field)
	case field.IsMap():
		request.Mutable(field).Map().Clear(protoreflect.ValueOfString(rest).MapKey())
	default:
		request.Mutable(field).Message().Clear(findField(field.Message(), rest))
	}
}

// applyChanges changes the spec of a stored job, whose request has its defaults filled in. caller makes the changes.
func (c *Checker) applyChanges(caller, owner policy.User, spec *job.Spec, changes Changes) error {
	p := c.Policy()
	request := spec.Request
	if err := changes.check(request); err != nil {
		return err
	}
	if changes.touches("secrets", "secret_files") && caller.GetName() != owner.GetName() {
		return policy.Denied("only a job's owner may change which secrets it gets")
	}
	if changes.touches("pool", "group") && c.hasDefaultParallel(p, owner, *spec) {
		request.Array.Parallel = 0
	}
	if changes.touches("pool", "here", "runtime") {
		clearDefaults(p, owner, spec, changes)
	}
	changes.layOver(request)

	if changes.touches("limits", "limits.cpus") {
		spec.Reserve.MilliCPUs = job.NewResources(changes.Set.GetLimits().GetCpus(), 0).MilliCPUs
	}
	if changes.touches("limits", "limits.memory_bytes") {
		spec.Reserve.Memory = changes.Set.GetLimits().GetMemoryBytes()
	}
	if request.GetHere() == nil || !changes.touches("here", "run_as") {
		return nil
	}
	if caller.GetName() != owner.GetName() {
		return policy.Denied("only a job's owner may give it --here, or change the account of a job that has it")
	}
	return claimHere(p, caller, request)
}

// hasDefaultParallel reports whether a stored spec is that of an array which runs as many members at once as it would by default.
func (c *Checker) hasDefaultParallel(p *policy.Policy, owner policy.User, spec job.Spec) bool {
	stored := spec.Request.GetArray().GetParallel()
	if stored == 0 {
		return false
	}
	spec.Request = proto.CloneOf(spec.Request)
	spec.Request.Array.Parallel = 0
	if c.checkCapacity(p, owner, &spec) != nil {
		return false
	}
	standard := spec.Request.GetArray().GetParallel()
	// In a group the default is the array's size, and a retry may have fewer members.
	return stored == standard || (stored > standard && spec.Request.GetGroup() != "")
}

// clearDefaults takes out of a stored request what it only got by default, and what some changes give another default.
// A value that was asked for, and that equals the default, goes too.
func clearDefaults(p *policy.Policy, owner policy.User, spec *job.Spec, changes Changes) {
	request := spec.Request
	settings := p.Config.Pools[request.GetPool()]
	clearIfEqual(&request.Image, settings.Image)
	if !changes.touches("pool", "here") {
		return
	}

	plain := &jobv1.RunJobRequest{Pool: request.GetPool(), Here: request.GetHere(), Workdir: request.GetWorkdir()}
	_, _ = applyDefaults(p.ForAdmission(), owner, plain) // a refusal leaves the defaults that it has got to
	clearIfEqual(&request.Runtime, settings.Runtime)
	clearIfEqual(&request.Network, plain.GetNetwork())
	clearIfEqual(&request.Tmp, plain.GetTmp())
	clearIfEqual(&request.OnLost, plain.GetOnLost())
	clearIfEqual(&request.RunAs, plain.GetRunAs())
	if changes.touches("here") && request.GetHere() != nil {
		request.RunAs = ""
	}

	limits := request.GetLimits().ProtoReflect()
	for field, standard := range plain.GetLimits().ProtoReflect().Range {
		reserved := (field.Name() == "cpus" && spec.Reserve.MilliCPUs > 0) || (field.Name() == "memory_bytes" && spec.Reserve.Memory > 0)
		if !reserved && limits.Has(field) && limits.Get(field).Equal(standard) {
			limits.Clear(field)
		}
	}
}

func clearIfEqual[T comparable](field *T, standard T) {
	if *field == standard {
		var unset T
		*field = unset
	}
}
