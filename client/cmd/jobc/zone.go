package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// localZone returns the zone that $TZ stands for. Go itself takes UTC, in silence, for a name that it cannot find and for
// a POSIX rule such as CET-1CEST,M3.5.0,M10.5.0/3. With an error, the zone is UTC.
var localZone = sync.OnceValues(func() (*time.Location, error) {
	name := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if name == "" || name == "UTC" || time.Local.String() != "UTC" {
		return time.Local, nil
	}
	if zone, ok := zoneFromRule(name); ok {
		return zone, nil
	}
	return time.UTC, fmt.Errorf("TZ is %q, which is no time zone that this machine knows; mend it, or give the time an offset, as in 2030-01-31T18:30+01:00", name)
})

// zoneFromRule has package time read a POSIX rule, as the footer of a zone file (RFC 8536) that has no transitions.
func zoneFromRule(rule string) (*time.Location, bool) {
	const unparsed = "?" // the file's one type of local time, which applies only if the rule does not
	block := append([]byte("TZif2"), make([]byte, 15)...)
	for _, count := range []uint32{0, 0, 0, 0, 1, uint32(len(unparsed) + 1)} { // the last two are of types and of name bytes
		block = binary.BigEndian.AppendUint32(block, count)
	}
	block = append(block, "\x00\x00\x00\x00\x00\x00"+unparsed+"\x00"...)
	zone, err := time.LoadLocationFromTZData(rule, fmt.Appendf(nil, "%s%[1]s\n%s\n", block, rule))
	if err != nil {
		return nil, false
	}
	name, _ := time.Now().In(zone).Zone()
	return zone, name != unparsed
}

// localTime is t in the user's zone, for display.
func localTime(t time.Time) time.Time {
	zone, _ := localZone()
	return t.In(zone)
}
