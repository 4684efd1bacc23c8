package job

import (
	"maps"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Feature is something that a node may have: a label as NAME=VALUE, a runtime, or an ability of its kernel.
// Features are stored as part of [Needs], so their spelling must not change.
type Feature string

// NodeLabel is the name of the label whose value is the node's name.
const NodeLabel = "node"

const (
	ioLimits Feature = "I/O limits"
	bridge   Feature = "a bridge"
)

func labelFeature(name, value string) Feature { return Feature(name + "=" + value) }

func runtimeFeature(name string) Feature { return Feature("the runtime " + name) }

// IsLabel reports whether the feature is a label. The empty name of a standalone server does not count as one.
func (f Feature) IsLabel() bool {
	return strings.Contains(string(f), "=") && f != labelFeature(NodeLabel, "")
}

// FeaturesOf returns the set of features that a node offers.
func FeaturesOf(node *jobv1.Node) map[Feature]bool {
	features := map[Feature]bool{
		ioLimits: node.GetIoLimits(),
		bridge:   node.GetBridgeProblem() == "",
	}
	for name, value := range node.GetLabels() {
		features[labelFeature(name, value)] = true
	}
	for _, runtime := range node.GetRuntimes() {
		features[runtimeFeature(runtime.GetName())] = runtime.GetProblem() == ""
	}
	return features
}

// Needs is what a job's node must have, in the form in which it is stored and compared.
//
// Each line is one requirement. It lists the features that would meet it, best first and separated by tabs.
type Needs string

// LabelNeeds returns the needs of a job that requires only some labels.
func LabelNeeds(labels map[string]string) Needs {
	var needs Needs
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		needs += require(labelFeature(name, labels[name]))
	}
	return needs
}

// NeedsOf returns the needs of a job that runs on its node, in one of some runtimes. The first is preferred.
// No runtimes stand for one that all nodes have.
func NeedsOf(request *jobv1.RunJobRequest, runtimes []string) Needs {
	needs := LabelNeeds(request.GetRequire())
	if request.GetLimits().GetIoBytesPerSecond() > 0 {
		needs += require(ioLimits)
	}
	if request.GetNetwork() == jobv1.Network_NETWORK_BRIDGE {
		needs += require(bridge)
	}
	if len(runtimes) > 0 {
		var choices []Feature
		for _, name := range runtimes {
			choices = append(choices, runtimeFeature(name))
		}
		needs += require(choices...)
	}
	return needs
}

// NodeNeeds returns the needs of a job that only one node can run.
func NodeNeeds(node string) Needs { return require(labelFeature(NodeLabel, node)) }

func require(choices ...Feature) Needs {
	var line []string
	for _, feature := range choices {
		line = append(line, string(feature))
	}
	return Needs(strings.Join(line, "\t") + "\n")
}

// Requirements returns, for each requirement, the features that would meet it.
func (n Needs) Requirements() [][]Feature {
	var requirements [][]Feature
	for line := range strings.Lines(string(n)) {
		var choices []Feature
		for feature := range strings.SplitSeq(strings.TrimSuffix(line, "\n"), "\t") {
			choices = append(choices, Feature(feature))
		}
		requirements = append(requirements, choices)
	}
	return requirements
}

// Labels returns those of the needs that are labels.
func (n Needs) Labels() Needs {
	var labels Needs
	for _, choices := range n.Requirements() {
		if choices[0].IsLabel() {
			labels += require(choices...)
		}
	}
	return labels
}

// String returns such as "gpu=a100 and the runtime gvisor or the runtime runc".
func (n Needs) String() string {
	return strings.NewReplacer("\n", " and ", "\t", " or ").Replace(strings.TrimSuffix(string(n), "\n"))
}
