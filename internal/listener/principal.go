package listener

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"io/fs"
	"os"
	osuser "os/user"
	"strconv"

	"topicfs/engine"
	"topicfs/internal/auth"
	"topicfs/internal/base/fault"
)

// user is a Unix user.
type user struct {
	uid  uint32
	gids []uint32 // the primary group comes first
}

// principal is for whom a client acts: a Unix user, or else a name that the ACLs govern.
type principal struct {
	name string // such as User:ann, or empty
	// user is the daemon's own if there is a name. That one owns what the client makes, and lends it no right.
	user
}

func aclPrincipal(name string) principal { return principal{auth.UserPrefix + name, ownUser()} }

func (p principal) isUnixUser() bool { return p.name == "" }

func (p principal) String() string {
	if p.isUnixUser() {
		return fmt.Sprint("user ", p.uid)
	}
	return strconv.Quote(p.name)
}

// newTopicAccess is what mkdir would give under the usual umask. Like the ACLs, it gives nobody a topic that one of their principals has made.
func (p principal) newTopicAccess() engine.Access {
	access := engine.Access{UID: p.uid, GID: p.gids[0], Mode: 0o755}
	if !p.isUnixUser() {
		access.Mode = 0o700
	}
	return access
}

// identify is for a client that does not log in. It refuses a Unix user whom the mount would not let in.
func (c *conn) identify(state tls.ConnectionState) (p principal, err error) {
	opts := &c.server.opts
	switch {
	case len(state.VerifiedChains) > 0:
		p, err = certified(state.VerifiedChains[0][0])
	case opts.NoAuth:
		p.user = ownUser()
	default:
		var uid uint32
		if uid, err = c.peerUID(); err == nil {
			p.user = userWithID(uid)
		}
	}
	if err == nil && !opts.AllowOther && p.uid != uint32(os.Geteuid()) {
		return p, fault.Denied.Errorf("user %d is not let in, since topicfs runs as user %d", p.uid, os.Geteuid()).
			Remedy("give topicfs --allow-other")
	}
	return p, err
}

// certified is the Unix user of a certificate's common name. If there is none, it is the whole subject, as in Kafka.
func certified(certificate *x509.Certificate) (principal, error) {
	account, err := osuser.Lookup(certificate.Subject.CommonName)
	// An image may have no user database at all.
	if errors.As(err, new(osuser.UnknownUserError)) || errors.Is(err, fs.ErrNotExist) {
		var subject pkix.RDNSequence // which keeps the order of its parts
		if _, err = asn1.Unmarshal(certificate.RawSubject, &subject); err == nil {
			return aclPrincipal(subject.String()), nil
		}
	}
	var uid uint32
	if err == nil {
		uid, err = parseID(account.Uid)
	}
	if err != nil {
		return principal{}, fault.Denied.Errorf("the user of the certificate for %q cannot be found: %w", certificate.Subject, err)
	}
	return principal{user: userWithID(uid)}, nil
}

func ownUser() user {
	u := user{uid: uint32(os.Geteuid()), gids: []uint32{uint32(os.Getegid())}}
	groups, _ := os.Getgroups() // on an error the user lacks these groups, and so is allowed less
	for _, gid := range groups {
		u.gids = append(u.gids, uint32(gid))
	}
	return u
}

// userWithID takes the groups from the user database, since a socket does not tell them.
func userWithID(uid uint32) user {
	const noGroup = 65534
	if uid == uint32(os.Geteuid()) {
		return ownUser()
	}
	u := user{uid: uid, gids: []uint32{noGroup}}
	account, err := osuser.LookupId(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return u
	}
	if gid, err := parseID(account.Gid); err == nil {
		u.gids[0] = gid
	}
	groups, _ := account.GroupIds() // on an error the user lacks these groups, and so is allowed less
	for _, group := range groups {
		if gid, err := parseID(group); err == nil {
			u.gids = append(u.gids, gid)
		}
	}
	return u
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}
