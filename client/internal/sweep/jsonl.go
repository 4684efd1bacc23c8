package sweep

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// hasObjectLine reports whether one of the first lines is a JSON object, as in JSON Lines below a title or a comment.
func hasObjectLine(text string) bool {
	lines := strings.SplitN(text, "\n", maxTitleLines+1)
	return slices.ContainsFunc(lines[:min(len(lines), maxTitleLines)], func(line string) bool {
		return strings.HasPrefix(line, `{"`) && json.Valid([]byte(line))
	})
}

// readJSONLines takes its columns from the first object. Each other one must have the same keys, in any order.
func readJSONLines(text string) (table Table, _ error) {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.TrimSpace(line) == "" {
			continue
		}
		keys, values, err := parseObject(line)
		if err != nil {
			return Table{}, errorAt(number, "%v", err)
		}
		if table.Columns == nil {
			table.Columns = keys
		}

		var row []string
		for _, column := range table.Columns {
			value, has := values[column]
			if !has {
				return Table{}, errorAt(number, "the object lacks the key %q, which the first one has", column)
			}
			row = append(row, value)
		}
		if len(keys) > len(table.Columns) {
			extra := slices.IndexFunc(keys, func(key string) bool { return !slices.Contains(table.Columns, key) })
			return Table{}, errorAt(number, "the object has the key %q, which the first one lacks", keys[extra])
		}
		if err := table.add(number, row); err != nil {
			return Table{}, err
		}
	}
	return table, nil
}

// parseObject returns an object's keys in their order, and its values as text.
func parseObject(line string) (keys []string, values map[string]string, _ error) {
	decoder := json.NewDecoder(strings.NewReader(line))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, nil, errNoObject(errors.New("it does not begin with {"))
	}
	values = map[string]string{}
	for decoder.More() {
		token, err := decoder.Token()
		var raw json.RawMessage
		if err == nil {
			err = decoder.Decode(&raw)
		}
		if err != nil {
			return nil, nil, errNoObject(err)
		}
		key, _ := token.(string) // the decoder allows nothing else there
		if _, twice := values[key]; twice {
			return nil, nil, fmt.Errorf("the object has the key %q twice", key)
		}
		if len(keys) == maxColumns {
			return nil, nil, fmt.Errorf("a sweep has at most %d columns", maxColumns)
		}
		keys = append(keys, key)
		values[key] = textOf(raw)
	}

	if _, err := decoder.Token(); err != nil {
		return nil, nil, errNoObject(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, nil, errNoObject(errors.New("there is more after the object"))
	}
	if len(keys) == 0 {
		return nil, nil, errors.New("the object is empty")
	}
	return keys, values, nil
}

func errNoObject(cause error) error {
	return fmt.Errorf("the line is not one whole JSON object (%w); JSON Lines has one to a line, as jq -c writes them", cause)
}

// textOf returns a string's content, nothing for null, and any other value as it was written. So 1.10 stays 1.10.
func textOf(raw json.RawMessage) string {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return text
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, raw) // it has been decoded, so it is valid
	return compact.String()
}
