package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/atomicwriter"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// IDRange is the uids, and gids, from First to Last.
type IDRange struct{ First, Last int }

// defaultSubordinateIDs lies above the ranges of useradd, systemd-nspawn and sssd, and below 2^31.
var defaultSubordinateIDs = IDRange{First: 2_001_000_000, Last: 2_146_999_999}

const blocksVersion = 1

// subordinateIDs gives each account that runs containers a block of [Config.SubordinateIDs], for good.
type subordinateIDs struct {
	path string
	pool IDRange

	mu     sync.Mutex // guards stored
	stored blockFile
}

// blockFile is the content of [stateDir.blocks].
type blockFile struct {
	Version int         `json:"version"`
	Blocks  map[int]int `json:"blocks"` // the first id of each, by the account's uid
}

func (s *subordinateIDs) open(path string, pool IDRange) error {
	s.path = path
	s.pool = cmp.Or(pool, defaultSubordinateIDs)
	if s.pool.First < sandbox.BlockSize || s.pool.Last > math.MaxInt32 || s.pool.Last-s.pool.First+1 < sandbox.BlockSize {
		return fmt.Errorf("the subordinate ids must be at least %d ids within %[1]d-%d", sandbox.BlockSize, math.MaxInt32)
	}
	s.stored = blockFile{Version: blocksVersion, Blocks: map[int]int{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(data, &s.stored)
	}
	if err == nil && s.stored.Version > blocksVersion {
		err = errNewer
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// blockOf returns the first id of an account's block. The first call for the account chooses it.
func (s *subordinateIDs) blockOf(account *sandbox.Account) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := []idRange{{account.UID, account.UID + 1}, {account.GID, account.GID + 1}}
	for _, group := range account.Groups {
		own = append(own, idRange{int(group), int(group) + 1})
	}
	var given idRanges
	for _, first := range s.stored.Blocks {
		given = append(given, idRange{first, first + sandbox.BlockSize})
	}
	if slices.ContainsFunc(own, given.overlap) {
		return 0, errors.New("the job's account has an id that containers use too; move the subordinate ids")
	}
	if first, has := s.stored.Blocks[account.UID]; has {
		return first, nil
	}

	first, err := s.choose(account.UID, slices.Concat(given, own, hostsIDs()))
	if err != nil {
		return 0, err
	}
	next := blockFile{Version: blocksVersion, Blocks: map[int]int{account.UID: first}}
	maps.Copy(next.Blocks, s.stored.Blocks)
	data, err := json.Marshal(next)
	if err != nil {
		return 0, err
	}
	if err := atomicwriter.WriteFile(s.path, data, 0o600); err != nil {
		return 0, err
	}
	s.stored = next
	return first, nil
}

// choose returns a block that has none of the taken ids. The search begins at a hash of the uid, so that an account mostly
// has the same block on each host.
func (s *subordinateIDs) choose(uid int, taken idRanges) (int, error) {
	hash := fnv.New32a()
	hash.Write([]byte(strconv.Itoa(uid)))
	count := (s.pool.Last - s.pool.First + 1) / sandbox.BlockSize
	uids, gids := ownIDRanges()
	for i := range count {
		first := s.pool.First + (int(hash.Sum32())+i)%count*sandbox.BlockSize
		block := idRange{first, first + sandbox.BlockSize}
		if uids.contain(block) && gids.contain(block) && !taken.overlap(block) {
			return first, nil
		}
	}
	return 0, fmt.Errorf("the subordinate ids %d-%d have no %d left that this host has and does not use", s.pool.First, s.pool.Last, sandbox.BlockSize)
}

func (ranges idRanges) overlap(other idRange) bool {
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.first < other.end && other.first < r.end })
}

func (ranges idRanges) contain(other idRange) bool {
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.first <= other.first && other.end <= r.end })
}

// hostsIDs returns the ids that this host's files give to accounts and groups, as their own or as subordinate ones.
func hostsIDs() (ids idRanges) {
	for _, fields := range slices.Concat(readFields("/etc/passwd"), readFields("/etc/group")) {
		if id, err := strconv.Atoi(fields[2]); err == nil {
			ids = append(ids, idRange{id, id + 1})
		}
	}
	for _, fields := range slices.Concat(readFields("/etc/subuid"), readFields("/etc/subgid")) {
		first, _ := strconv.Atoi(fields[1])
		count, _ := strconv.Atoi(fields[2])
		ids = append(ids, idRange{first, first + count})
	}
	return ids
}

// readFields returns those lines of a file that have three or more fields between colons. A missing file has none.
func readFields(path string) (lines [][]string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) >= 3 {
			lines = append(lines, fields)
		}
	}
	return lines
}
