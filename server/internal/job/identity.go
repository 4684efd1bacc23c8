package job

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/jobd/jobd/worker"
)

// pathPlaceholder matches {{, {WORD} and {WORD:WIDTH}.
var pathPlaceholder = regexp.MustCompile(`\{\{|\{(\w+)(?::(\d{1,2}))?\}`)

// Identity is what tells one attempt from others, for its variables and the names of its output files.
// A field is zero while it is not known.
type Identity struct {
	// Number is a member's own if it has one, and otherwise the same as Array.
	Number int64
	// Array is the number of a member's array, or else of the job itself.
	Array   int64
	Index   *int64
	Attempt int32
	// Node is the name of the job's node or, on a standalone server, that of the host.
	Node string
}

// CheckPath refuses the path of an output file that has a placeholder which its job would have no value for.
func CheckPath(path string, isArray bool) error {
	for _, match := range pathPlaceholder.FindAllStringSubmatch(path, -1) {
		switch word := match[1]; {
		case word == "index" && !isArray:
			return Invalid("the path of an output file has {index}, and the job is not an array")
		case word == "", word == "number", word == "array", word == "index", word == "attempt", word == "node":
		default:
			return Invalid("the path of an output file has %.40q; it takes {number}, {array}, {index}, {attempt} and {node}, and {{ for a {", match[0])
		}
	}
	return nil
}

// FillPath returns the path of an output file. It leaves each placeholder whose value is not known.
func (id Identity) FillPath(path string) string {
	return pathPlaceholder.ReplaceAllStringFunc(path, func(text string) string {
		match := pathPlaceholder.FindStringSubmatch(text)
		width, _ := strconv.Atoi(match[2]) // which is 0 if there is none
		switch word := match[1]; {
		case word == "":
			return "{"
		case word == "number" && id.Number != 0:
			return fmt.Sprintf("%0*d", width, id.Number)
		case word == "array" && id.Array != 0:
			return fmt.Sprintf("%0*d", width, id.Array)
		case word == "index" && id.Index != nil:
			return fmt.Sprintf("%0*d", width, *id.Index)
		case word == "attempt" && id.Attempt != 0:
			return fmt.Sprintf("%0*d", width, id.Attempt)
		case word == "node" && id.Node != "":
			return id.Node
		}
		return text
	})
}

// Apply gives the spec of an attempt its variables, and the names of its output files.
func (id Identity) Apply(spec *worker.Spec) {
	spec.Vars["NUMBER"] = strconv.FormatInt(id.Number, 10)
	if id.Index != nil {
		spec.Vars["ARRAY"] = strconv.FormatInt(id.Array, 10)
	}
	if spec.Here != nil { // a sandbox may be on another machine, and is not to depend on where it is
		spec.Vars["NODE"] = id.Node
	}
	spec.OutputFiles.Stdout = id.FillPath(spec.OutputFiles.Stdout)
	spec.OutputFiles.Stderr = id.FillPath(spec.OutputFiles.Stderr)
}
