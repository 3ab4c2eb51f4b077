package auth

import (
	"crypto/subtle"
	"slices"
	"strings"

	"github.com/xdg-go/scram"

	"topicfs/internal/base/fault"
)

// Plain is the mechanism that sends the password itself (RFC 4616). It is checked against a SCRAM credential.
const Plain = "PLAIN"

// Exchange is the server's side of one SASL login.
type Exchange struct {
	users      *Users
	scram      *scram.ServerConversation // nil for PLAIN
	challenge  string                    // SCRAM's, once it has been sent
	login      Login
	credential Credential
}

// NewExchange takes Plain or the name of a Mechanism, and returns nil for any other.
func (u *Users) NewExchange(mechanism string) *Exchange {
	e := &Exchange{users: u}
	if mechanism == Plain {
		return e
	}
	i := slices.IndexFunc(Mechanisms, func(m Mechanism) bool { return m.String() == mechanism })
	if i < 0 {
		return nil
	}
	server, _ := Mechanisms[i].hash().NewServer(func(name string) (scram.StoredCredentials, error) { // it never fails
		e.login = Login{name, Mechanisms[i]}
		e.credential = u.orDecoy(e.login)
		return e.credential.stored(), nil
	})
	e.scram = server.NewConversation()
	return e
}

// User is the name that the client has given, if it has got that far.
func (e *Exchange) User() string { return e.login.User }

// An unknown user and a wrong password get the same error.
var (
	errCredentials = fault.Denied.Errorf("the user's name or password is wrong")
	errMalformed   = fault.Denied.Errorf("the client's message does not follow the mechanism")
	errOtherUser   = fault.Denied.Errorf("the client asks to act as another user")
	errNonceTwice  = fault.Denied.Errorf("the client repeats its nonce, as librdkafka does before 2.6.1, which Kafka 4 refuses too").
			Remedy("upgrade it, or use PLAIN")
)

// Step answers the client's next message. done says that the client has proved who it is.
func (e *Exchange) Step(message []byte) (answer []byte, done bool, err error) {
	if e.scram == nil {
		err = e.checkPlain(string(message))
		return nil, err == nil, err
	}
	reply, err := e.scram.Step(string(message))
	switch {
	case err == nil && e.scram.AuthzID() != "" && e.scram.AuthzID() != e.login.User:
		return nil, false, errOtherUser
	case err == nil:
		e.challenge = reply
		return []byte(reply), e.scram.Valid(), nil
	case reply == scram.ErrInvalidProof:
		return nil, false, errCredentials
	case e.repeatsNonce(string(message)):
		return nil, false, errNonceTwice
	}
	return nil, false, errMalformed // the library's error may quote the message
}

func (e *Exchange) repeatsNonce(message string) bool {
	nonce, _, _ := strings.Cut(strings.TrimPrefix(e.challenge, "r="), ",")
	return nonce != "" && strings.Contains(message, nonce+",") && !strings.Contains(message, ",r="+nonce+",")
}

func (e *Exchange) checkPlain(message string) error {
	fields := strings.Split(message, "\x00")
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return errMalformed
	}
	actAs, name, password := fields[0], fields[1], fields[2]
	e.login = Login{name, SHA256}
	if own := e.users.Credentials(name); len(own) > 0 {
		e.login.Mechanism = own[0].Mechanism
	}
	if actAs != "" && actAs != name {
		return errOtherUser
	}
	e.credential = e.users.orDecoy(e.login)
	tried, err := e.credential.withPassword(password)
	if err != nil || subtle.ConstantTimeCompare([]byte(tried.storedKey), []byte(e.credential.storedKey)) != 1 {
		return errCredentials
	}
	return nil
}

// Proof is the credential by which a client has logged in.
type Proof struct {
	Login
	credential Credential
}

// Proof is for an exchange that is done.
func (e *Exchange) Proof() Proof { return Proof{e.login, e.credential} }

// IsCurrent reports whether the credential is still the user's. It may have changed during the exchange.
func (u *Users) IsCurrent(p Proof) bool { return u.credentials[p.Login] == p.credential }

// Has reports whether a user still has a credential for the mechanism, even if the password has changed.
func (u *Users) Has(login Login) bool {
	_, found := u.credentials[login]
	return found
}
