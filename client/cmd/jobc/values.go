package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/docker/go-units"
	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// size is a number of bytes. K, M and G are powers of 1024 however they are spelt.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	n, err := units.RAMInBytes(strings.TrimSuffix(string(text), "/s"))
	roundedToZero := n == 0 && strings.ContainsAny(string(text), "123456789") // which would mean unlimited
	if err != nil || n < 0 || roundedToZero {
		return fmt.Errorf("%q is not a size; write one such as 512M, 1.5G or 64KiB", text)
	}
	*s = size(n)
	return nil
}

// strictSize is a size past which data is deleted. Unless it is 0 it needs a unit.
type strictSize size

func (s *strictSize) UnmarshalText(text []byte) error {
	if err := (*size)(s).UnmarshalText(text); err != nil {
		return err
	}
	number := strings.TrimSpace(string(text))
	if *s != 0 && isNumber(number) {
		return fmt.Errorf("%s needs a unit, as in %[1]sG, %[1]sM or %[1]sB", number)
	}
	return nil
}

// duration is as Go writes them, or a number of seconds or days.
type duration time.Duration

func (d *duration) UnmarshalText(raw []byte) error {
	text := strings.ToLower(string(raw))
	scale := time.Duration(1)
	days, ok := strings.CutSuffix(text, "d")
	if ok && isNumber(days) {
		text = days + "h"
		scale = 24
	} else if isNumber(text) {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	overflows := parsed*scale/scale != parsed
	if err != nil || parsed < 0 || overflows {
		return fmt.Errorf("%q is not a length of time; write one such as 90s, 5m, 1h30m or 2d", raw)
	}
	*d = duration(parsed * scale)
	return nil
}

// ifGiven is for a flag whose 0 differs from its absence. It returns nil for nil.
func (d *duration) ifGiven() *durationpb.Duration {
	if d == nil {
		return nil
	}
	return durationpb.New(time.Duration(*d))
}

func isNumber(text string) bool {
	_, err := strconv.ParseFloat(text, 64)
	return err == nil
}

// tail is a number of lines or, with a unit, of bytes.
type tail struct {
	count int64
	lines bool
}

func (t *tail) UnmarshalText(text []byte) error {
	if lines, err := strconv.ParseUint(string(text), 10, 63); err == nil {
		*t = tail{count: int64(lines), lines: true}
		return nil
	}
	var bytes size
	if isNumber(string(text)) || bytes.UnmarshalText(text) != nil {
		return fmt.Errorf("%q is neither a number of lines, such as 20, nor a size, such as 4K or 100B", text)
	}
	*t = tail{count: int64(bytes)}
	return nil
}

// proto returns the duration for a request, or nil for 0.
func (d duration) proto() *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(time.Duration(d))
}

// warning is [all:]SIGNAL@TIME.
type warning struct{ message *jobv1.TimeoutWarning }

func (w *warning) UnmarshalText(raw []byte) error {
	text, toAll := strings.CutPrefix(strings.ToUpper(string(raw)), "ALL:")
	signal, lead, _ := strings.Cut(text, "@")
	var before duration
	if signal == "" || before.UnmarshalText([]byte(lead)) != nil {
		return fmt.Errorf("%q is not a signal and a length of time; write such as USR1@60s, or all:TERM@5m", raw)
	}
	w.message = &jobv1.TimeoutWarning{Signal: signal, AllProcesses: toAll, Before: before.proto()}
	return nil
}

// priority is a number that may be negative, and so look like a flag.
type priority int32

func (p *priority) Decode(ctx *kong.DecodeContext) error {
	token := ctx.Scan.Pop()
	if token.IsEOL() {
		return errors.New("give a number from -1000 to 1000")
	}
	n, err := strconv.ParseInt(token.String(), 10, 32)
	if err != nil {
		return fmt.Errorf("%q is not a whole number from -1000 to 1000", token.String())
	}
	*p = priority(n)
	return nil
}

// idList is a flag that may be repeated or hold commas. It refuses an empty id, so that an unset
// shell variable drops no dependency.
type idList []string

func (l *idList) UnmarshalText(text []byte) error {
	for id := range strings.SplitSeq(string(text), ",") {
		id = strings.TrimSpace(id)
		if id == "" {
			return errors.New("an id is empty")
		}
		*l = append(*l, id)
	}
	return nil
}

// labelSet is a flag that may be repeated.
type labelSet map[string]string

func (l *labelSet) UnmarshalText(text []byte) error {
	key, value, found := strings.Cut(string(text), "=")
	if !found || key == "" {
		return fmt.Errorf("%q is not a label; write KEY=VALUE", text)
	}
	if regexp.MustCompile(`,[\w./-]+=`).MatchString(value) {
		return fmt.Errorf("%q looks like several labels; repeat the flag for each", text)
	}
	earlier, ok := (*l)[key]
	if ok && earlier != value {
		return fmt.Errorf("%q is given twice, but a label has one value", key)
	}
	if *l == nil {
		*l = labelSet{}
	}
	(*l)[key] = value
	return nil
}

// nonEmpty is the value of a flag that an unset shell variable must not turn off.
type nonEmpty string

func (n *nonEmpty) UnmarshalText(text []byte) error {
	*n = nonEmpty(text)
	if *n == "" {
		return errors.New("it is empty; give a value, or leave the flag out")
	}
	return nil
}

// parseEnum looks a word up among an enum's values, whose names begin with prefix.
func parseEnum(flag, word, prefix string, values map[string]int32, valid string) (int32, error) {
	value, ok := values[prefix+strings.ToUpper(cmp.Or(word, "unspecified"))]
	if !ok {
		return 0, fmt.Errorf("%s is %q, but must be %s", flag, word, valid)
	}
	return value, nil
}
