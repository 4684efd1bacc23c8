package cni

import (
	"bytes"
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/jobd/jobd/worker"
)

func (b *bridge) Detach(ctx context.Context, id worker.ID) error {
	r, err := b.loadRecord(id)
	if err == nil {
		err = r.undo(ctx)
	} else if errors.Is(err, fs.ErrNotExist) { // no plugin has run
		err = nil
	}
	if err != nil {
		return fmt.Errorf("take down the network of %v: %w", id, err)
	}
	return b.removeRecord(id)
}

// undo takes an attachment down, and can be repeated. The address is released last, so that no other job gets it while
// it is in use.
func (r *record) undo(ctx context.Context) error {
	network, err := parseNetwork(r.Network)
	if err != nil {
		return err
	}
	if err := r.removePorts(); err != nil {
		return err
	}
	for _, port := range r.Guarded {
		if err := (firewall{link: port}).lower(ctx); err != nil {
			return err
		}
	}
	if optionsOf(network).IPMasq {
		if err := unmasquerade(ctx, network.Name, r.Container); err != nil {
			return err
		}
	}
	plugins, err := r.plugins()
	if err != nil {
		return err
	}
	err = plugins.Remove(ctx, r.Container, "")
	// A plugin that rejects its settings does so each time, and has done nothing that needs undoing.
	refusedAgain := r.Refusal != "" && refusal(err) == r.Refusal
	if refusedAgain {
		return nil
	}
	return err
}

// refusal returns what a plugin said, if that is what an error holds.
func refusal(err error) string {
	if said, ok := errors.AsType[*types.Error](err); ok {
		return said.Error()
	}
	return ""
}

// unmasquerade removes the chain that ipMasq makes for a container, and the rules that lead to it.
// The plugins do so only for the addresses that they still find on its interface.
func unmasquerade(ctx context.Context, network, container string) error {
	chain := fmt.Sprintf("CNI-%x", sha512.Sum512([]byte(network+container)))[:28]
	for _, program := range []string{"iptables", "ip6tables"} {
		rules, err := run(ctx, "", program, "--wait", "--table", "nat", "--list-rules")
		if err != nil && program == "iptables" { // a host may lack IPv6
			return err
		}
		if !strings.Contains(rules, "-N "+chain+"\n") {
			continue
		}
		script := []string{"*nat"}
		for rule := range strings.SplitSeq(rules, "\n") {
			if strings.HasSuffix(rule, " -j "+chain) {
				script = append(script, "-D"+strings.TrimPrefix(rule, "-A"))
			}
		}
		script = append(script, "-F "+chain, "-X "+chain, "COMMIT\n")
		if _, err := run(ctx, strings.Join(script, "\n"), program+"-restore", "--wait", "--noflush"); err != nil {
			return err
		}
	}
	return nil
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin = strings.NewReader(input)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.300s", program, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(output), nil
}
