package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/placeholder"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

const (
	maxMembers = 100_000
	// maxKeptRange is the longest range that a stored request shows. The members are rows in any case.
	maxKeptRange = 1 << 10
	// maxExpansion is past what the worker accepts. It only keeps a small request from growing without bound.
	maxExpansion = 2 << 20
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", worker.ErrInvalid, fmt.Sprintf(format, args...))
}

var errTooManyMembers = invalid("an array may have at most 100,000 members")

// takeMembers returns an array's members by index, and leaves it without its items.
func takeMembers(array *jobv1.Array) (members []queue.Member, _ error) {
	switch {
	case array == nil:
		return nil, nil
	case (array.GetRange() == "") == (len(array.GetItems()) == 0):
		return nil, invalid("an array needs either a range or items")
	case array.GetRange() != "":
		text := array.GetRange()
		if len(text) > maxKeptRange {
			array.Range = ""
		}
		return parseRange(text)
	case len(array.GetItems()) > maxMembers:
		return nil, errTooManyMembers
	}
	for i, item := range array.GetItems() {
		if item == "" || strings.ContainsRune(item, 0) {
			return nil, invalid("item %d is empty or contains a NUL byte", i+1)
		}
		members = append(members, queue.Member{Index: int64(i + 1), Item: item})
	}
	array.Items = nil
	return members, nil
}

var rangePart = regexp.MustCompile(`^\s*(\d{1,15})(?:\s*-\s*(\d{1,15})(?::(\d{1,15}))?)?\s*$`)

func parseRange(text string) (members []queue.Member, _ error) {
	for part := range strings.SplitSeq(text, ",") {
		found := rangePart.FindStringSubmatch(part)
		if found == nil {
			return nil, invalid("%.40q is no range; write one such as 1-200, 0-90:10 or 3,5,8-10", part)
		}
		number := func(digits string) int64 { n, _ := strconv.ParseInt(digits, 10, 64); return n }
		first, last, step := number(found[1]), number(cmp.Or(found[2], found[1])), number(cmp.Or(found[3], "1"))
		if last < first || step == 0 {
			return nil, invalid("the range %q runs backward, or has a step of 0", part)
		} else if int64(len(members))+(last-first)/step >= maxMembers {
			return nil, errTooManyMembers
		}
		for index := first; index <= last; index += step {
			members = append(members, queue.Member{Index: index})
		}
	}
	slices.SortFunc(members, func(a, b queue.Member) int { return cmp.Compare(a.Index, b.Index) })
	return slices.Compact(members), nil
}

// compileTemplate returns the arguments of an array's members, or refuses a command in which an item would not stay text.
func compileTemplate(order *queue.Order, external bool) (placeholder.Template, error) {
	template, err := placeholder.Compile(placeholder.Command{
		Program:     order.Request.GetProgram(),
		Args:        order.Request.GetArgs(),
		HasItems:    order.Members[0].Item != "",
		NoVariables: external,
	})
	if err != nil {
		return nil, invalid("%v", err)
	}
	return template, nil
}

// largestMember returns a member whose arguments would be at least as long as any of the real ones'.
func largestMember(template placeholder.Template, members []queue.Member) (queue.Member, error) {
	largest := slices.MaxFunc(members, func(a, b queue.Member) int { return len(a.Item) - len(b.Item) })
	largest.Index = members[len(members)-1].Index
	if template.ItemUses()*len(largest.Item) > maxExpansion {
		return largest, invalid("with the longest item, the arguments are larger than the limit of 1 MiB")
	}
	return largest, nil
}

func memberVars(index int64, item string) map[string]string {
	return map[string]string{"INDEX": strconv.FormatInt(index, 10), "ITEM": item}
}

// takeTurn lets a user store one array at a time. A few bytes can ask for a second of the store's
// work, and many such requests must not hold up everyone else.
func (s *Scheduler) takeTurn(ctx context.Context, user string) (done func(), _ error) {
	entry, _ := s.turns.LoadOrStore(user, make(chan struct{}, 1))
	turn := entry.(chan struct{})
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
