package main

import (
	"context"
	"time"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// printCompletions prints the completions of $COMP_LINE, and exits.
func printCompletions(parser *kong.Kong, c *connection) {
	kongplete.Complete(parser, kongplete.WithPredictor("job", complete.PredictFunc(func(complete.Args) []string {
		_, _ = parser.Parse([]string{"info"}) // parsing fills the connection in from the environment
		return newestJobs(c)
	})))
}

// newestJobs returns short ids to complete. It hides errors, which a shell would show in the middle of the line.
func newestJobs(c *connection) (ids []string) {
	server, _, err := c.dial(nil)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	page, _ := server.ListJobs(ctx, &jobv1.ListJobsRequest{PageSize: 200})
	for _, job := range page.GetJobs() {
		ids = append(ids, shortID(job.GetId()))
	}
	return ids
}
