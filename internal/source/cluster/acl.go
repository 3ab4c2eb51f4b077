package cluster

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// missingACL is a broker's refusal with the right that it wanted, which the broker does not tell.
type missingACL struct {
	refusal             *kerr.Error
	operation, resource string
	flag                string // names the resource for kafka-acls
}

// lacking adds to a refusal the operation that the request needs, and the name of the topic
// or group that it needs it on. It returns any other error as it is.
func lacking(err error, operation, name string) error {
	if _, named := errors.AsType[*missingACL](err); named {
		return err
	}
	switch refusal, _ := errors.AsType[*kerr.Error](err); refusal {
	case kerr.TopicAuthorizationFailed:
		return &missingACL{refusal, operation, "the topic " + name, "--topic " + name}
	case kerr.GroupAuthorizationFailed:
		return &missingACL{refusal, operation, fmt.Sprintf("the group %q", name), fmt.Sprintf("--group %q", name)}
	case kerr.ClusterAuthorizationFailed:
		return &missingACL{refusal, operation, "the cluster", "--cluster"}
	}
	return err
}

func (e *missingACL) Error() string {
	return fmt.Sprintf("%s: this needs the right %s on %s", e.refusal.Message, e.operation, e.resource)
}

func (e *missingACL) Unwrap() error { return e.refusal }

func aclRemedy(err error) string {
	const ask = "ask the cluster's administrator for an ACL"
	if missing, ok := errors.AsType[*missingACL](err); ok {
		return fmt.Sprintf("%s: kafka-acls --add --allow-principal User:NAME --operation %s %s", ask, missing.operation, missing.flag)
	}
	return ask
}
