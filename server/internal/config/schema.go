package config

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2/unstable"
)

// checkSchema finds the first key that [Config] lacks, or whose value it cannot take, in a file of
// valid TOML. It goes before the decoder, whose errors speak of Go's types, and which stores an
// integer without calling UnmarshalText: it would read retention = 30 as nanoseconds.
func checkSchema(text []byte) (keyLines, error) {
	check := schemaCheck{lines: keyLines{}}
	check.parser.Reset(text)
	root := place{kind: reflect.TypeFor[Config]()}
	table := root
	for check.parser.NextExpression() {
		var err error
		expression := check.parser.Expression()
		if expression.Kind == unstable.KeyValue {
			err = check.keyValue(table, expression)
		} else {
			table, err = check.header(root, expression)
		}
		if err != nil {
			return nil, &lineError{check.line, err}
		}
	}
	return check.lines, check.parser.Error()
}

// keyLines has the line on which each key or table first appears.
type keyLines map[string]int

func (l keyLines) add(key []string, line int) {
	if l.of(key...) == 0 {
		l[strings.ToLower(place{key: key}.String())] = line
	}
}

// of returns 0 for a key that the file lacks.
func (l keyLines) of(key ...string) int { return l[strings.ToLower(place{key: key}.String())] }

// schemaCheck compares a config file's syntax with the types of its keys, so that a mistake is reported with its line.
type schemaCheck struct {
	parser unstable.Parser
	line   int // of the last key that was read
	lines  keyLines
}

// place is a key of the file, with the type that holds its value.
type place struct {
	key  []string
	kind reflect.Type // never a pointer
}

// header returns the table that [a.b] or [[a.b]] opens.
func (c *schemaCheck) header(root place, header *unstable.Node) (place, error) {
	table, err := c.follow(root, header.Key())
	if err != nil {
		return table, err
	}
	isList := table.kind.Kind() == reflect.Slice
	switch {
	case !table.item().isTable():
		return table, table.mismatch()
	case isList && header.Kind == unstable.Table:
		return table, fmt.Errorf("%s is a list of tables; begin each with [[%[1]s]]", table)
	case !isList && header.Kind == unstable.ArrayTable && table.kind.Kind() != reflect.Interface:
		return table, fmt.Errorf("%s is one table; write [%[1]s], with single brackets", table)
	}
	return table.item(), nil
}

func (c *schemaCheck) keyValue(table place, pair *unstable.Node) error {
	at, err := c.follow(table, pair.Key())
	if err != nil {
		return err
	}
	return c.value(at, pair.Value())
}

// follow goes down a dotted key.
func (c *schemaCheck) follow(at place, parts unstable.Iterator) (_ place, err error) {
	for err == nil && parts.Next() {
		c.line = c.parser.Shape(parts.Node().Raw).Start.Line
		at, err = at.item().child(string(parts.Node().Data))
		c.lines.add(at.key, c.line)
	}
	return at, err
}

// value checks a value, and all that is within it, against the type that its place has.
func (c *schemaCheck) value(at place, value *unstable.Node) (err error) {
	children := value.Children()
	switch {
	case at.kind.Kind() == reflect.Interface:
	case at.kind.Kind() == reflect.Slice && value.Kind == unstable.Array:
		for err == nil && children.Next() {
			err = c.value(at.item(), children.Node())
		}
	case at.isTable() && value.Kind == unstable.InlineTable:
		for err == nil && children.Next() {
			err = c.keyValue(at, children.Node())
		}
	case at.isText():
		err = at.checkText(value)
	case !at.takes(value):
		err = at.mismatch()
	}
	return err
}

// child returns the place of a key in a table.
func (p place) child(name string) (place, error) {
	child := place{key: append(slices.Clone(p.key), name)}
	switch {
	case !p.isTable():
		return p, p.mismatch()
	case p.kind.Kind() == reflect.Interface:
		child.kind = p.kind
	case p.kind.Kind() == reflect.Map:
		child.kind = p.kind.Elem()
	default:
		field, distance := nearestField(p.kind, name)
		if distance > 0 {
			return p, child.unknown(field.Tag.Get("toml"), distance)
		}
		child.kind = field.Type
	}
	if child.kind.Kind() == reflect.Pointer {
		child.kind = child.kind.Elem()
	}
	return child, nil
}

// nearestField returns the field whose key takes the fewest edits to turn into name, and how many.
func nearestField(table reflect.Type, name string) (nearest reflect.StructField, distance int) {
	distance = math.MaxInt
	for _, field := range reflect.VisibleFields(table) {
		key := field.Tag.Get("toml")
		edits := levenshtein.ComputeDistance(strings.ToLower(name), key)
		if key != "" && key != "-" && edits < distance {
			nearest = field
			distance = edits
		}
	}
	return nearest, distance
}

// longestTypo is the most edits by which a key is taken for a misspelling.
const longestTypo = 2

func (p place) unknown(nearest string, distance int) error {
	message := fmt.Sprintf("unknown key %q; the nearest valid key there is %q", strings.Join(p.key, "."), nearest)
	isTypo := distance <= longestTypo && 2*distance < len(nearest)
	if len(p.key) == 1 || isTypo {
		return errors.New(message)
	}
	name := p.key[len(p.key)-1]
	if _, distance := nearestField(reflect.TypeFor[Settings](), name); distance == 0 {
		return fmt.Errorf("%s. For the server's own %s, move the line above the first [table]", message, name)
	}
	if len(p.key) == 3 {
		return fmt.Errorf("%s. A name with a dot needs quotes: [%s.%q]", message, p.key[0], p.key[1]+"."+name)
	}
	return errors.New(message)
}

// item returns the place of a list's items, or else p.
func (p place) item() place {
	if p.kind.Kind() == reflect.Slice {
		p.kind = p.kind.Elem()
	}
	return p
}

func (p place) isText() bool {
	return reflect.PointerTo(p.kind).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (p place) isTable() bool {
	return !p.isText() && slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map, reflect.Interface}, p.kind.Kind())
}

// checkText checks the value of a type that parses itself.
func (p place) checkText(value *unstable.Node) error {
	text := string(value.Data)
	parsed := reflect.New(p.kind).Interface().(encoding.TextUnmarshaler)
	switch value.Kind {
	case unstable.String, unstable.Float:
	case unstable.Integer:
		n, _ := strconv.ParseInt(text, 0, 64) // the file is valid TOML
		text = strconv.FormatInt(n, 10)
		if _, isDuration := parsed.(*Duration); isDuration {
			parsed = new(StrictDuration) // the decoder would store nanoseconds
		}
	default:
		return p.mismatch()
	}
	err := parsed.UnmarshalText([]byte(text))
	_, isSubnet := parsed.(*netip.Prefix)
	if isSubnet && err != nil {
		return p.mismatch()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	if value.Kind == unstable.Float {
		return p.mismatch()
	}
	return nil
}

// takes reports whether a value fits a string, a boolean or a number.
func (p place) takes(value *unstable.Node) bool {
	zero := reflect.Zero(p.kind)
	n, _ := strconv.ParseInt(string(value.Data), 0, 64) // only an integer's is used
	switch value.Kind {
	case unstable.String:
		return zero.Kind() == reflect.String
	case unstable.Bool:
		return zero.Kind() == reflect.Bool
	case unstable.Float:
		return zero.CanFloat()
	case unstable.Integer:
		fitsInt := zero.CanInt() && !zero.OverflowInt(n)
		fitsUint := zero.CanUint() && n >= 0 && !zero.OverflowUint(uint64(n))
		return fitsInt || fitsUint || zero.CanFloat()
	default:
		return false
	}
}

// mismatch says what a key takes. It leaves out what was given, which may be a secret.
func (p place) mismatch() error { return fmt.Errorf("%s must be %s", p, p.expected()) }

// expected says what kind of value belongs at a place, for an error's message.
func (p place) expected() string {
	switch reflect.Zero(p.kind).Interface().(type) {
	case Size, StrictSize:
		return `a size in quotes, such as "512M"`
	case Duration, StrictDuration:
		return `a length of time in quotes, such as "90s" or "30d"`
	case netip.Prefix:
		return `a subnet in quotes, such as "10.89.64.0/20"`
	case string, UIDRange, Role, Scope, Network, Files:
		return "text in quotes"
	case bool:
		return "true or false, with no quotes"
	case float64:
		return "a number such as 2 or 0.5, with no quotes or unit"
	case uint16, uint32, Mebibytes:
		return fmt.Sprintf("a whole number from 0 to %d, with no quotes or unit", uint64(1)<<p.kind.Bits()-1)
	case int, int32, int64:
		return fmt.Sprintf("a whole number up to %d, with no quotes or unit", uint64(1)<<(p.kind.Bits()-1)-1)
	}
	switch {
	case p.isTable():
		return fmt.Sprintf("a table, whose keys follow a line such as [%s]", p.exampleHeader())
	case p.item().isTable():
		return fmt.Sprintf("a list of tables, each begun by [[%s]]", p)
	default:
		return `a list in brackets, such as ["a", "b"]`
	}
}

func (p place) exampleHeader() string {
	if p.kind.Kind() == reflect.Map && p.kind.Elem().Kind() == reflect.Struct {
		return p.String() + ".NAME"
	}
	return p.String()
}

var bareKey = regexp.MustCompile(`^[\w-]+$`)

// String spells the key as the file must.
func (p place) String() string {
	parts := slices.Clone(p.key)
	for i, part := range parts {
		if !bareKey.MatchString(part) {
			parts[i] = strconv.Quote(part)
		}
	}
	return strings.Join(parts, ".")
}
