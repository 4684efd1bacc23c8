package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jobd/jobd/certs"
	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// This needs a running jobd, and a bundle from "jobd certs issue".
func Example() {
	bundle, err := certs.Files{Dir: os.Getenv("JOBC_CERTS_DIR")}.Load()
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(client.Config{Bundle: bundle})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	job, err := c.Submit(ctx, &jobv1.RunJobRequest{Program: "uname", Args: []string{"-s"}})
	if err != nil {
		log.Fatal(err)
	}
	for message, err := range c.Output(ctx, &jobv1.StreamJobOutputRequest{Id: job.GetId()}) {
		if err != nil {
			log.Fatal(err)
		}
		os.Stdout.Write(message.GetOutput())
		if status := message.GetStatus(); status != nil {
			fmt.Println("exit code", client.ExitCode(status))
		}
	}
	c.Close()
}

func ExampleClient_Exec() {
	var c *client.Client // from client.New
	command, err := c.Exec(context.Background(), &jobv1.ExecJobRequest{Id: "3f2a9c1e", Program: "ps"})
	if err != nil {
		log.Fatal(err)
	}
	defer command.Close()
	for message, err := range command.Output() {
		if err != nil {
			log.Print(err)
		}
		os.Stdout.Write(message.GetOutput())
	}
}
