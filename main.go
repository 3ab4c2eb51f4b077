// Topicfs mounts Kafka's storage model as a filesystem: a topic is a folder, and a record is a line.
package main

import (
	"os"

	"topicfs/internal/app/cli"
	"topicfs/internal/app/consume/supervisor"
	"topicfs/internal/app/daemon"
	"topicfs/internal/base/budget"
)

func main() {
	budget.LimitGarbage()
	if daemon.RunServer(os.Args) || supervisor.Serve(os.Args) {
		return
	}
	os.Exit(cli.Run(os.Args, os.Stdin, os.Stdout, os.Stderr))
}
