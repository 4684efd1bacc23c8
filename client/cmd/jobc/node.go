package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type nodeCommand struct {
	List    nodeListCommand    `cmd:"" default:"1" aliases:"ls" help:"List the nodes, and how full they are."`
	Drain   nodeDrainCommand   `cmd:"" help:"Give a node no more jobs."`
	Undrain nodeUndrainCommand `cmd:"" help:"Let a drained node take jobs again."`
	Rm      nodeRemoveCommand  `cmd:"" help:"Forget a node that is unreachable, and give up on its jobs."`
}

func (nodeCommand) Help() string { return "Example:\n\n  jobc node\n  jobc node drain build2" }

type nodeListCommand struct{}

func (nodeListCommand) Help() string {
	return "CPUS and MEMORY are what running jobs have reserved, of what the node has. A node with no POOLS only serves the API.\n\nExample:\n\n  jobc node list"
}

func (nodeListCommand) Run(ctx context.Context, s *session) error {
	response, err := s.ListNodes(ctx, &jobv1.ListNodesRequest{})
	switch {
	case err != nil:
		return err
	case s.json:
		return printJSON(response)
	case len(response.GetNodes()) == 0:
		notice("this server is on its own; jobd serve --database makes a cluster")
		return nil
	}
	return printNodes(response.GetNodes()...)
}

func printNodes(nodes ...*jobv1.Node) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tRUNNING\tCPUS\tMEMORY\tGPUS\tPOOLS\tLABELS\tADDRESS\tSEEN")
	for _, n := range nodes {
		state := word(n.GetState(), "STATE_")
		if n.GetDrained() {
			drain := map[bool]string{true: "draining", false: "drained"}[n.GetRunning() > 0]
			state = strings.TrimPrefix(state+","+drain, "ready,")
		}
		load := "-\t-\t-\t-"
		if n.GetWorker() {
			load = fmt.Sprintf("%d\t%.6g/%.6g\t%s/%s\t%d", n.GetRunning(), n.GetReservedCpus(), n.GetCpus(), byteCount(n.GetReservedMemoryBytes()), byteCount(n.GetMemoryBytes()), len(n.GetGpus()))
		}
		delete(n.GetLabels(), "node")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", printable(n.GetName()), state, load, cell(n.GetPools()...), cell(pairs(n.GetLabels())...), cell(n.GetAddress()), clock(n.GetSeenAt()))
	}
	return table.Flush()
}

func pairs(labels map[string]string) (all []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, key+"="+labels[key])
	}
	return all
}

func drainNode(ctx context.Context, s *session, name string, drained bool) error {
	response, err := s.UpdateNode(ctx, &jobv1.UpdateNodeRequest{Name: name, Drained: &drained})
	if err != nil {
		return err
	}
	if s.json {
		return printJSON(response)
	}
	return printNodes(response.GetNode())
}

type nodeDrainCommand struct {
	Name string `arg:"" help:"The node."`
}

func (nodeDrainCommand) Help() string {
	return "Its running jobs go on. It is draining until they have ended, and then drained, also after a restart.\n\nExample:\n\n  jobc node drain build2"
}

func (c *nodeDrainCommand) Run(ctx context.Context, s *session) error {
	return drainNode(ctx, s, c.Name, true)
}

type nodeUndrainCommand struct {
	Name string `arg:"" help:"The node."`
}

func (nodeUndrainCommand) Help() string { return "Example:\n\n  jobc node undrain build2" }

func (c *nodeUndrainCommand) Run(ctx context.Context, s *session) error {
	return drainNode(ctx, s, c.Name, false)
}

type nodeRemoveCommand struct {
	Name string `arg:"" help:"The node."`
}

func (nodeRemoveCommand) Help() string {
	return "The jobs that it still has become FAILED (lost). If it returns after all, it kills them and joins as a new node.\n\nExample:\n\n  jobc node rm build2"
}

func (c *nodeRemoveCommand) Run(ctx context.Context, s *session) error {
	response, err := s.RemoveNode(ctx, &jobv1.RemoveNodeRequest{Name: c.Name})
	if err == nil && s.json {
		return printJSON(response)
	}
	return err
}
