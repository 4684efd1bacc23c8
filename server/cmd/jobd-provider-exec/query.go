package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/jobd/jobd/server/provider"
)

const byteOrderMark = "\uFEFF"

// listing has each of the group's names that list printed, with its address if it has one.
type listing map[string]string

// list runs the list command, and keeps the lines that name this group's machines.
func (g *group) list(ctx context.Context) (listing, error) {
	stdout, stderr, err := g.output(ctx, g.List, g.environment(""))
	if err != nil {
		return nil, errors.New(g.quote("list "+err.Error(), stderr))
	}
	if bytes.IndexByte(stdout, 0) >= 0 {
		return nil, errors.New("list printed a zero byte; if that is UTF-16, convert it to UTF-8")
	}
	listed := listing{}
	for line := range strings.Lines(string(stdout)) {
		fields := append(strings.Fields(strings.TrimPrefix(line, byteOrderMark)), "", "")
		if name := fields[0]; g.owns(name) {
			listed[name] = cmp.Or(listed[name], fields[1])
		}
	}
	g.listed.Store(&listed)
	return listed, nil
}

func (g *group) ConnectInfo(ctx context.Context, id string) (info provider.ConnectInfo, err error) {
	address, ok := (*g.listed.Load())[id]
	if !ok {
		listed, err := g.list(ctx)
		if err != nil {
			return info, err
		}
		address, ok = listed[id]
		if !ok {
			return info, fmt.Errorf("list does not show %q", id)
		}
	}
	if g.Connect != "" {
		info, err = g.connect(ctx, id, address)
		if err != nil {
			return info, err
		}
	}
	info.Address = cmp.Or(info.Address, address)
	if info.Address == "" {
		return provider.ConnectInfo{}, fmt.Errorf("%s has no address; list must print one after the name, or connect must give one", id)
	}
	return info, nil
}

// connect quotes nothing that the command printed: under set -x even its stderr has the credentials.
func (g *group) connect(ctx context.Context, id, address string) (provider.ConnectInfo, error) {
	stdout, stderr, err := g.output(ctx, g.Connect, append(g.environment(id), "JOBD_ADDRESS="+address))
	if err != nil {
		path := filepath.Join(g.dir, "connect"+stderrFile)
		if len(stderr) > 0 && atomicwriter.WriteFile(path, stderr, 0o600) == nil {
			err = fmt.Errorf("%w; its stderr is in %s", err, path)
		}
		return provider.ConnectInfo{}, fmt.Errorf("connect %w", err)
	}
	var printed struct {
		OS, Arch, Protocol, Address, User string
		Password, Key                     provider.Secret
		HostKeys                          []string `json:"host_keys"`
		CA                                string
	}
	stdout = bytes.TrimPrefix(stdout, []byte(byteOrderMark))
	decoder := json.NewDecoder(bytes.NewReader(stdout))
	decoder.DisallowUnknownFields()
	if !json.Valid(stdout) || decoder.Decode(&printed) != nil {
		return provider.ConnectInfo{}, errors.New("connect must print one JSON object, with no more than the texts " +
			"address, os, arch, protocol, user, password, key and ca, and the array host_keys")
	}
	return provider.ConnectInfo(printed), nil
}
