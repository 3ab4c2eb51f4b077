package listener

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/auth"
)

const usersPath = ".topicfs/users"

// describeUsers takes no names to mean all.
func (c *conn) describeUsers(ctx context.Context, request *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	var users *auth.Users
	err := c.authorize(ctx, toDescribeUsersOrACLs, theCluster)
	if err == nil {
		users, err = c.server.auth.Users()
	}
	var names []string
	for _, asked := range request.Users {
		names = append(names, asked.Name)
	}
	if response.ErrorCode, response.ErrorMessage = c.refuse(usersPath, err); err != nil {
		for _, name := range names {
			response.Results = append(response.Results,
				kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name, ErrorCode: response.ErrorCode, ErrorMessage: response.ErrorMessage})
		}
		return response
	}
	if names == nil {
		if names = users.Names(); !c.charge.add(ctx, 2*len(names), 0) {
			return nil
		}
	}
	for name, repeated := range eachOnce(names, func(name string) string { return name }) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch credentials := users.Credentials(name); {
		case repeated != nil:
			result.ErrorCode, result.ErrorMessage = kerr.DuplicateResource.Code, new(repeated.Error())
		case credentials == nil:
			result.ErrorCode, result.ErrorMessage = kerr.ResourceNotFound.Code, new("there is no such user")
		default:
			for _, each := range credentials {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(each.Mechanism), Iterations: int32(each.Iterations)})
			}
		}
		response.Results = append(response.Results, result)
	}
	return response
}

// userChange is what one request asks for one user, which is done whole or not at all.
type userChange struct {
	credentials map[auth.Mechanism]*auth.Credential // nil deletes one
	err         error
}

// add takes one change for each mechanism. Kafka takes only one for each user, and so cannot set both at once.
func (u *userChange) add(name string, mechanism int8, credential func(auth.Mechanism) (*auth.Credential, error)) {
	m := auth.Mechanism(mechanism)
	switch _, repeated := u.credentials[m]; {
	case u.err != nil:
	case !slices.Contains(auth.Mechanisms, m):
		u.err = errInvalid(kerr.UnsupportedSaslMechanism, "%d is no mechanism of SCRAM", mechanism)
	case repeated:
		u.err = errInvalid(kerr.DuplicateResource, "the request changes one credential twice")
	default:
		if u.err = auth.CheckName(name); u.err == nil {
			u.credentials[m], u.err = credential(m)
		}
		u.err = invalidAs(kerr.UnacceptableCredential, u.err)
	}
}

func (u *userChange) apply(name string, set auth.UserSet) {
	for m, credential := range u.credentials {
		if _, found := set[auth.Login{User: name, Mechanism: m}]; u.err == nil && credential == nil && !found {
			u.err = errInvalid(kerr.ResourceNotFound, "the user has no credential for %s", m)
		}
	}
	for m, credential := range u.credentials {
		switch login := (auth.Login{User: name, Mechanism: m}); {
		case u.err != nil:
		case credential == nil:
			delete(set, login)
		default:
			set[login] = *credential
		}
	}
}

func (c *conn) alterUsers(ctx context.Context, request *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	changes := map[string]*userChange{}
	changeOf := func(name string) *userChange {
		if changes[name] == nil {
			changes[name] = &userChange{credentials: map[auth.Mechanism]*auth.Credential{}}
		}
		return changes[name]
	}
	for _, d := range request.Deletions {
		changeOf(d.Name).add(d.Name, d.Mechanism, func(auth.Mechanism) (*auth.Credential, error) { return nil, nil })
	}
	for _, u := range request.Upsertions {
		changeOf(u.Name).add(u.Name, u.Mechanism, func(m auth.Mechanism) (*auth.Credential, error) {
			credential, err := auth.FromSaltedPassword(m, int(u.Iterations), u.Salt, u.SaltedPassword)
			return &credential, err
		})
	}
	refusal := c.authorize(ctx, toAlterCluster, theCluster)
	allowed := refusal == nil
	if allowed {
		refusal = c.server.auth.ChangeUsers(c.principal.String(), func(set auth.UserSet) {
			for name, change := range changes {
				change.apply(name, set)
			}
		})
	}
	response := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
		if !allowed {
			changes[name].err = nil
		}
		result.ErrorCode, result.ErrorMessage = c.refuseChange(usersPath, changes[name].err, refusal)
		response.Results = append(response.Results, result)
	}
	return response
}
