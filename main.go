// Topicfs mounts Kafka's storage model as a filesystem: a topic is a folder, and a record is a line.
package main

import (
	"os"

	"topicfs/fusefs"
	"topicfs/internal/base/budget"
	"topicfs/internal/cli"
	"topicfs/internal/cli/consume/supervisor"
	"topicfs/internal/daemon"
)

func main() {
	budget.LimitGarbage()
	if fusefs.RunHelper(os.Args) || daemon.RunServer(os.Args) || supervisor.Serve(os.Args) {
		return
	}
	os.Exit(cli.Run(os.Args, os.Stdin, os.Stdout, os.Stderr))
}
