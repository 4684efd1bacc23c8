package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placeholder"
)

const (
	maxColumns = 256
	// maxSummary bounds the characters of the item that sums up a sweep's member.
	maxSummary = 200
)

// membersOfRows returns the members of a sweep.
func membersOfRows(columns []string, rows []*jobv1.Row) ([]job.Member, error) {
	if err := checkColumns(columns); err != nil {
		return nil, err
	}
	if len(rows) > maxMembers {
		return nil, errTooManyMembers
	}
	var members []job.Member
	for i, row := range rows {
		values := row.GetValues()
		switch {
		case len(values) != len(columns):
			return nil, job.Invalid("row %d has %d values, and there are %d columns", i+1, len(values), len(columns))
		case slices.ContainsFunc(values, func(value string) bool { return strings.ContainsRune(value, 0) }):
			return nil, job.Invalid("row %d contains a NUL byte", i+1)
		}
		members = append(members, job.Member{Index: int64(i + 1), Item: summarize(columns, values), Values: values})
	}
	return members, nil
}

func checkColumns(columns []string) error {
	if len(columns) == 0 || len(columns) > maxColumns {
		return job.Invalid("a sweep needs from 1 to %d columns, and this one has %d", maxColumns, len(columns))
	}
	for i, name := range columns {
		unfit := strings.ContainsAny(name, "{}") || strings.ContainsFunc(name, unicode.IsControl)
		switch {
		case name == "" || len(name) > placeholder.MaxColumnName || unfit:
			return job.Invalid("the name of column %d, %.110q, must be 1 to %d bytes, with no braces or line breaks",
				i+1, name, placeholder.MaxColumnName)
		case slices.Contains(columns[:i], name):
			return job.Invalid("two columns are named %q", name)
		}
	}
	return nil
}

// summarize returns the start of a row, as in "lr=0.1 seed=2".
func summarize(columns, values []string) string {
	var summary []rune
	for i := 0; i < len(columns) && len(summary) < maxSummary; i++ {
		summary = append(summary, []rune(fmt.Sprintf(" %s=%.*s", columns[i], maxSummary, values[i]))...)
	}
	return string(summary[1:min(len(summary), maxSummary)])
}

// longestValues returns, for each column of a sweep, the longest value that any member has.
func longestValues(members []job.Member) []string {
	longest := slices.Clone(members[0].Values)
	for _, member := range members {
		for i, value := range member.Values {
			if len(value) > len(longest[i]) {
				longest[i] = value
			}
		}
	}
	return longest
}

// compileVariables returns the template of a sweep's variables, or nil for any other array.
func compileVariables(request *jobv1.RunJobRequest) (placeholder.Template, error) {
	columns := request.GetArray().GetColumns()
	if len(columns) == 0 {
		return nil, nil
	}
	return placeholder.CompileText(slices.Collect(maps.Values(request.GetEnv())), columns)
}
