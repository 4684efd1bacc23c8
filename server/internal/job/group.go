package job

import (
	"regexp"
	"strings"
)

const (
	// DefaultGroup is the group of jobc add.
	DefaultGroup = "default"
	// MaxGroupParallel is the most of one group's jobs that may run at once. It bounds the queue's work at each change.
	MaxGroupParallel = 1000
)

var groupName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// GroupName returns a group's name as it is stored, or refuses it.
func GroupName(typed string) (string, error) {
	if !groupName.MatchString(typed) {
		return "", Invalid("%.70q cannot be a group's name, which is up to 64 letters, digits and _.-", typed)
	}
	return strings.ToLower(typed), nil
}
