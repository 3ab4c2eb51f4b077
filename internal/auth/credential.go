package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"math/big"
	"regexp"
	"strconv"

	"github.com/xdg-go/scram"

	"topicfs/internal/base/fault"
)

// Mechanism is one of SCRAM's, by Kafka's number for it.
type Mechanism int8

// The mechanisms that a credential can have.
const (
	SHA256 Mechanism = 1 + iota
	SHA512
)

// Mechanisms lists them.
var Mechanisms = []Mechanism{SHA256, SHA512}

func (m Mechanism) String() string {
	if m == SHA512 {
		return "SCRAM-SHA-512"
	}
	return "SCRAM-SHA-256"
}

func (m Mechanism) hash() scram.HashGeneratorFcn {
	if m == SHA512 {
		return scram.SHA512
	}
	return scram.SHA256
}

func (m Mechanism) hmac(key []byte, text string) []byte {
	mac := hmac.New(m.hash(), key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// The iterations are bounded as in Kafka, whose tools ask for the fewest unless they are told otherwise.
const (
	minIterations, maxIterations = 4096, 16384
	maxSaltBytes                 = 256
)

// Credential is what a SCRAM server keeps of a password (RFC 5802). It is not enough to log in with.
type Credential struct {
	Mechanism                  Mechanism
	Iterations                 int
	salt, storedKey, serverKey string
}

// FromSaltedPassword takes what Kafka's tools send in place of a password.
func FromSaltedPassword(m Mechanism, iterations int, salt, saltedPassword []byte) (Credential, error) {
	storedKey := m.hash()()
	if len(saltedPassword) != storedKey.Size() {
		return Credential{}, fault.Invalid.Errorf("a salted password of %s has %d bytes", m, storedKey.Size())
	}
	storedKey.Write(m.hmac(saltedPassword, "Client Key"))
	c := Credential{m, iterations, string(salt), string(storedKey.Sum(nil)), string(m.hmac(saltedPassword, "Server Key"))}
	return c, c.check()
}

func (c Credential) check() error {
	switch size := c.Mechanism.hash()().Size(); {
	case c.Iterations < minIterations || c.Iterations > maxIterations:
		return fault.Invalid.Errorf("a credential has %d to %d iterations, not %d", minIterations, maxIterations, c.Iterations)
	case c.salt == "" || len(c.salt) > maxSaltBytes:
		return fault.Invalid.Errorf("a credential's salt has 1 to %d bytes", maxSaltBytes)
	case len(c.storedKey) != size || len(c.serverKey) != size:
		return fault.Invalid.Errorf("a credential of %s has two keys of %d bytes", c.Mechanism, size)
	}
	return nil
}

// withPassword keeps the salt. Like Kafka and most of its clients, it does not apply SASLprep.
func (c Credential) withPassword(password string) (Credential, error) {
	client, err := c.Mechanism.hash().NewClientUnprepped("", password, "")
	if err != nil {
		return c, err
	}
	keys, err := client.GetStoredCredentialsWithError(c.stored().KeyFactors)
	c.storedKey, c.serverKey = string(keys.StoredKey), string(keys.ServerKey)
	return c, err
}

func (c Credential) stored() scram.StoredCredentials {
	return scram.StoredCredentials{
		KeyFactors: scram.KeyFactors{Salt: c.salt, Iters: c.Iterations}, StoredKey: []byte(c.storedKey), ServerKey: []byte(c.serverKey),
	}
}

func newCredential(m Mechanism, password string) (Credential, error) {
	random := make([]byte, saltSeedBytes)
	_, _ = rand.Read(random) // it never fails
	return Credential{Mechanism: m, Iterations: minIterations, salt: saltLikeKafkas(random)}.withPassword(password)
}

const saltSeedBytes = 17

// saltLikeKafkas is 130 bits in base 36. A salt is shown before the login, so it must not tell how its user was made.
func saltLikeKafkas(random []byte) string {
	number := new(big.Int).SetBytes(random[:saltSeedBytes])
	return number.Rsh(number, 8*saltSeedBytes-130).Text(36)
}

// text is the form of RFC 5803, which PostgreSQL uses too.
func (c Credential) text() string {
	encode := func(field string) string { return base64.StdEncoding.EncodeToString([]byte(field)) }
	return fmt.Sprintf("%s$%d:%s$%s:%s", c.Mechanism, c.Iterations, encode(c.salt), encode(c.storedKey), encode(c.serverKey))
}

var credentialText = regexp.MustCompile(`^SCRAM-SHA-(256|512)\$(\d+):([^$]+)\$([^:]+):(.+)$`)

func parseCredential(text string) (c Credential, err error) {
	errForm := fault.Invalid.Errorf("what follows the name starts like a salted credential, and is none").Remedy("copy the whole line")
	parts := credentialText.FindStringSubmatch(text)
	if parts == nil {
		return c, errForm
	}
	if c.Mechanism = SHA256; parts[1] == "512" {
		c.Mechanism = SHA512
	}
	c.Iterations, _ = strconv.Atoi(parts[2]) // too many digits give the largest number, which check refuses
	for i, field := range []*string{&c.salt, &c.storedKey, &c.serverKey} {
		decoded, err := base64.StdEncoding.DecodeString(parts[3+i])
		if err != nil {
			return c, errForm
		}
		*field = string(decoded)
	}
	return c, c.check()
}
