package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// Size is a number of bytes, written as 512M, 512MiB or 1.5g. A bare number is bytes.
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	n, err := units.RAMInBytes(strings.TrimSuffix(string(text), "/s"))
	roundedToZero := n == 0 && strings.ContainsAny(string(text), "123456789") // 0 would mean unlimited
	if err != nil || n < 0 || roundedToZero {
		return fmt.Errorf("%q is not a size such as 512M or 1.5G", text)
	}
	*s = Size(n)
	return nil
}

// StrictSize is a [Size] past which data is deleted or left behind. Unless it is 0 it needs a unit:
// a number that was meant as GiB and read as bytes would delete everything.
type StrictSize Size

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *StrictSize) UnmarshalText(text []byte) error {
	number := strings.TrimSpace(strings.TrimSuffix(string(text), "/s"))
	if lacksUnit(number) {
		return fmt.Errorf(`%s needs a unit, as in "%[1]sG", "%[1]sM" or "%[1]sB"`, number)
	}
	return (*Size)(s).UnmarshalText(text)
}

// Duration is a length of time, written as 90s, 1h30m or 30d. A bare number is seconds.
type Duration time.Duration

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(raw []byte) error {
	text := strings.ToLower(string(raw))
	scale := time.Duration(1)
	days, ok := strings.CutSuffix(text, "d")
	if ok && !strings.ContainsAny(days, "hms") {
		text = days + "h"
		scale = 24
	} else if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	overflows := parsed*scale/scale != parsed
	if err != nil || parsed < 0 || overflows {
		return fmt.Errorf("%q is not a length of time such as 90s, 12h or 30d", raw)
	}
	*d = Duration(parsed * scale)
	return nil
}

// StrictDuration is a [Duration] after which something is deleted or given up: a job, a machine or a
// certificate. Unless it is 0 it needs a unit, and one that cannot be mistaken.
type StrictDuration Duration

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *StrictDuration) UnmarshalText(text []byte) error {
	if lacksUnit(string(text)) {
		return fmt.Errorf(`%s needs a unit, as in "%[1]sd", "%[1]sh", "%[1]sm" or "%[1]ss"`, text)
	}
	number, capitalM := strings.CutSuffix(string(text), "M")
	if capitalM && lacksUnit(number) {
		return fmt.Errorf(`%s could be months or minutes; write "%sm" for minutes, or a number of days such as "90d"`, text, number)
	}
	return (*Duration)(d).UnmarshalText(text)
}

// lacksUnit reports whether text is just a number, and one whose unit would matter.
func lacksUnit(text string) bool {
	number, err := strconv.ParseFloat(text, 64)
	return err == nil && number > 0 && !math.IsInf(number, 0)
}

// Mebibytes is the value of a setting whose name gives the unit.
type Mebibytes uint32

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *Mebibytes) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 32)
	if err == nil {
		*m = Mebibytes(n)
		return nil
	}
	var size StrictSize
	if size.UnmarshalText(text) == nil && size >= units.MiB {
		return fmt.Errorf("it is a number of MiB, with no unit; for %s write %d", text, size/units.MiB)
	}
	return errors.New("it must be a whole number of MiB, such as 2048")
}
