package listener

import (
	"crypto/tls"
	"errors"
	"io"
	"os"
	osuser "os/user"
	"strconv"

	"topicfs/internal/base/fault"
)

// user is the Unix user for whom a client acts.
type user struct {
	uid  uint32
	gids []uint32 // the primary group comes first
}

// authenticate finds the client's user, and refuses one whom the mount would not let in.
func (c *conn) authenticate() (err error) {
	opts := &c.server.opts
	var state tls.ConnectionState
	if secured, ok := c.stream.(*tls.Conn); ok {
		c.setDeadline(c.socket.SetDeadline, frameTimeout)
		if err := secured.Handshake(); errors.Is(err, io.EOF) {
			return err
		} else if err != nil {
			return fault.Denied.Errorf("the TLS handshake failed: %w", err).
				Remedy("the client needs security.protocol=SSL and, with --tls-client-ca, a certificate signed by it")
		}
		state = secured.ConnectionState()
		c.serverName = state.ServerName
	}
	switch {
	case opts.NoAuth:
		c.user = ownUser()
	case len(state.VerifiedChains) > 0:
		c.user, err = userNamed(state.VerifiedChains[0][0].Subject.CommonName)
	default:
		var uid uint32
		if uid, err = c.peerUID(); err == nil {
			c.user = userWithID(uid)
		}
	}
	if err == nil && !opts.AllowOther && c.user.uid != uint32(os.Geteuid()) {
		return fault.Denied.Errorf("user %d is not let in, since topicfs runs as user %d", c.user.uid, os.Geteuid()).
			Remedy("give topicfs --allow-other")
	}
	return err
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

func userNamed(name string) (user, error) {
	account, err := osuser.Lookup(name)
	var uid uint32
	if err == nil {
		uid, err = parseID(account.Uid)
	}
	if err != nil {
		return user{}, fault.Denied.Errorf("the certificate's common name, %q, is no user of this machine", name).
			Remedy("issue it with a user's name as its CN")
	}
	return userWithID(uid), nil
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}
