package store

import (
	"database/sql"
	"database/sql/driver"
	"strings"
)

// postgresValues converts arguments so that PostgreSQL stores what SQLite would. A boolean becomes 0 or 1.
// Text gets U+FFFD in place of NUL and of invalid UTF-8, both of which PostgreSQL refuses.
func postgresValues(args []any) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = postgresValue(arg)
	}
	return values
}

func postgresValue(arg any) any {
	plain, err := driver.DefaultParameterConverter.ConvertValue(arg)
	if err != nil {
		return arg // pgx refuses it, with a better message
	}
	switch value := plain.(type) {
	case bool:
		if value {
			return int64(1)
		}
		return int64(0)
	case string:
		return strings.ToValidUTF8(strings.ReplaceAll(value, "\x00", "\uFFFD"), "\uFFFD")
	}
	return plain
}

// boolScanner scans a boolean, or an integer column that stands for one.
type boolScanner struct{ into *bool }

func (s boolScanner) Scan(value any) error {
	var found sql.NullBool
	err := found.Scan(value)
	*s.into = found.Bool
	return err
}
