package auth

import (
	"cmp"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/base/fault"
)

// These keep the messages of a login small.
const maxNameBytes, maxPasswordBytes = 256, 1024

// CheckName refuses a name that no user can have.
func CheckName(name string) error {
	if name == "" || name == Wildcard || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fault.Invalid.Errorf("a user's name has 1 to %d bytes of UTF-8, without control characters, and is not %s", maxNameBytes, Wildcard)
	}
	return nil
}

// Login names one of a user's credentials.
type Login struct {
	User      string
	Mechanism Mechanism
}

// UserSet is credentials that are being changed.
type UserSet map[Login]Credential

// Users is a set that never changes.
type Users struct {
	credentials UserSet
	sorted      []Login
	byMechanism map[Mechanism][]Login
	// decoyKey makes the salts of users who do not exist. It is stored, or those salts alone would change with each start.
	decoyKey string
}

func newUsers(set UserSet, decoyKey string) *Users {
	u := &Users{credentials: set, byMechanism: map[Mechanism][]Login{}, decoyKey: decoyKey}
	u.sorted = slices.SortedFunc(maps.Keys(set), func(a, b Login) int {
		return cmp.Or(strings.Compare(a.User, b.User), cmp.Compare(a.Mechanism, b.Mechanism))
	})
	for _, login := range u.sorted {
		u.byMechanism[login.Mechanism] = append(u.byMechanism[login.Mechanism], login)
	}
	return u
}

// Names is sorted.
func (u *Users) Names() (names []string) {
	for _, login := range u.sorted {
		names = append(names, login.User)
	}
	return slices.Compact(names)
}

// Credentials is empty for a user who does not exist.
func (u *Users) Credentials(name string) (credentials []Credential) {
	for _, m := range Mechanisms {
		if c, found := u.credentials[Login{name, m}]; found {
			credentials = append(credentials, c)
		}
	}
	return credentials
}

// orDecoy makes up a credential for a user who has none. It looks like some real user's, is the same each time, and fits no password.
func (u *Users) orDecoy(login Login) Credential {
	const choiceBytes = 4
	random, _ := hkdf.Expand(sha256.New, []byte(u.decoyKey), fmt.Sprint(login), choiceBytes+maxSaltBytes) // it fails only for a far larger size
	choice, random := binary.BigEndian.Uint32(random), random[choiceBytes:]
	decoy := Credential{Mechanism: login.Mechanism, Iterations: minIterations, salt: saltLikeKafkas(random)}
	if real := u.byMechanism[login.Mechanism]; len(real) > 0 {
		model := u.credentials[real[choice%uint32(len(real))]]
		if decoy.Iterations = model.Iterations; strings.Trim(model.salt, "0123456789abcdefghijklmnopqrstuvwxyz") != "" {
			decoy.salt = string(random[:len(model.salt)])
		}
	}
	// The decoy is made in any case, so that the time taken tells nothing either.
	if c, found := u.credentials[login]; found {
		return c
	}
	return decoy
}

// Text lists the credentials, a line each.
func (u *Users) Text() (text []byte) {
	for _, login := range u.sorted {
		name := quoteIfNeeded(login.User)
		if strings.Contains(login.User, ":") || login.User+":" == UserPrefix {
			name = fmt.Sprintf("%q", login.User)
		}
		text = fmt.Appendf(text, "%s:%s\n", name, u.credentials[login].text())
	}
	return text
}

// No error quotes a line of the users' file, since any part of a mistyped one may be a password.
var errUserForm = fault.Invalid.Errorf("the line names no user").
	Remedy("write NAME:PASSWORD or remove NAME; a name with blanks or unusual characters needs double quotes")

// ParseUserLine returns what a line does to a set. A comment does nothing.
func ParseUserLine(line string) (func(UserSet) error, error) {
	if strings.HasPrefix(line, "#") {
		return func(UserSet) error { return nil }, nil
	}
	if words, _ := splitWords(line); len(words) == 2 && words[0].is("remove") && !words[1].starred {
		return func(set UserSet) error { return set.remove(words[1].text) }, nil
	}
	name, secret, err := cutName(line)
	if err != nil {
		return nil, err
	}
	credentials, err := credentialsFrom(strings.TrimSpace(secret))
	return func(set UserSet) error {
		for _, c := range credentials {
			set[Login{name, c.Mechanism}] = c
		}
		return nil
	}, err
}

func (set UserSet) remove(name string) error {
	before := len(set)
	for _, m := range Mechanisms {
		delete(set, Login{name, m})
	}
	if len(set) == before {
		return fault.Invalid.Errorf("there is no such user to remove").Remedy("write the name as the file lists it")
	}
	return nil
}

func cutName(line string) (name, secret string, err error) {
	var found bool
	if strings.HasPrefix(line, `"`) {
		name, secret, err = cutQuoted(line)
		secret, found = strings.CutPrefix(strings.TrimSpace(secret), ":")
	} else {
		name, secret, found = strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		found = found && plainWord.MatchString(name)
	}
	switch {
	case err != nil || !found:
		return "", "", cmp.Or[error](err, errUserForm)
	case name+":" == UserPrefix && !strings.HasPrefix(line, `"`):
		return "", "", fault.Invalid.Errorf("the line would make a user named User").Remedy("write NAME:PASSWORD, without %s", UserPrefix)
	}
	return name, secret, CheckName(name)
}

// credentialsFrom takes a password, which gets a credential for each mechanism, or a credential as Text lists it.
func credentialsFrom(secret string) (credentials []Credential, err error) {
	if strings.HasPrefix(secret, "SCRAM-SHA-") {
		c, err := parseCredential(secret)
		return []Credential{c}, err
	}
	if secret == "" || len(secret) > maxPasswordBytes || !utf8.ValidString(secret) || strings.ContainsFunc(secret, unicode.IsControl) {
		return nil, fault.Invalid.Errorf("a password has 1 to %d bytes of UTF-8, without control characters", maxPasswordBytes)
	}
	for _, m := range Mechanisms {
		c, err := newCredential(m, secret)
		if err != nil {
			return nil, err
		}
		credentials = append(credentials, c)
	}
	return credentials, nil
}
