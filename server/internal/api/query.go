package api

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// parameter takes the value of a query parameter. Its error says what the value should have been.
type parameter func(text string) error

// parseQuery refuses unknown parameters, as the RPCs refuse unknown fields. An empty parameter counts as absent.
func parseQuery(r *http.Request, known map[string]parameter) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return invalid("the query: %v", err)
	}
	for key := range query {
		take := known[key]
		if take == nil {
			names := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
			return invalid("unknown parameter %.40q; there are %s", key, cmp.Or(names, "none"))
		}
		value := strings.ToLower(query.Get(key))
		if value == "" {
			continue
		}
		if err := take(value); err != nil {
			return invalid("%s is %.40q; give %v", key, value, err)
		}
	}
	return nil
}

func numberParameter[T int32 | int64](into *T) parameter {
	return func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || int64(T(n)) != n {
			return errors.New("a number")
		}
		*into = T(n)
		return nil
	}
}

func optionalNumberParameter(into **int64) parameter {
	return func(text string) error {
		*into = new(int64)
		return numberParameter(*into)(text)
	}
}

func textParameter(into *string) parameter {
	return func(text string) error {
		*into = text
		return nil
	}
}

func boolParameter(set func(bool)) parameter {
	return func(text string) error {
		value, err := strconv.ParseBool(text)
		if err != nil {
			return errors.New("true or false")
		}
		set(value)
		return nil
	}
}

// parseDuration takes a bare number for seconds.
func parseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	return time.ParseDuration(text)
}
