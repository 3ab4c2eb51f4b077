package auth

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"topicfs/internal/base/fault"
)

func usersOf(t require.TestingT, lines ...string) *Users {
	set := UserSet{}
	for _, line := range lines {
		if line == "" {
			continue
		}
		change, err := ParseUserLine(line)
		require.NoError(t, err, line)
		require.NoError(t, change(set), line)
	}
	return newUsers(set, "key")
}

func mechanismsFor(name, password string) []sasl.Mechanism {
	auth := scram.Auth{User: name, Pass: password}
	return []sasl.Mechanism{auth.AsSha256Mechanism(), auth.AsSha512Mechanism(), plain.Auth{User: name, Pass: password}.AsMechanism()}
}

// logIn has franz-go log in, which also checks the server's proof.
func logIn(t *testing.T, users *Users, mechanism sasl.Mechanism) error {
	exchange := users.NewExchange(mechanism.Name())
	session, message, err := mechanism.Authenticate(context.Background(), "")
	for done := false; !done; {
		require.NoError(t, err)
		var answer []byte
		if answer, done, err = exchange.Step(message); err != nil {
			return err
		}
		_, message, err = session.Challenge(answer)
	}
	return err
}

func TestAUserLogsInByEachMechanism(t *testing.T) {
	for line, login := range map[string][2]string{
		"ann:secret":                  {"ann", "secret"},
		"ann : two words # and more":  {"ann", "two words # and more"},
		`"a=b,c d":"quoted":$1`:       {"a=b,c d", `"quoted":$1`},
		`"User":pässwörd`:             {"User", "pässwörd"},
		"zoë@example.org:remove this": {"zoë@example.org", "remove this"},
	} {
		users := usersOf(t, line)
		assert.NotContains(t, string(users.Text()), login[1])
		for _, users := range []*Users{users, usersOf(t, strings.Split(string(users.Text()), "\n")...)} {
			for i, mechanism := range mechanismsFor(login[0], login[1]) {
				assert.NoError(t, logIn(t, users, mechanism), line)
				assert.Same(t, errCredentials, logIn(t, users, mechanismsFor(login[0], "wrong")[i]))
				assert.Same(t, errCredentials, logIn(t, users, mechanismsFor("nobody", login[1])[i]))
			}
		}
	}
}

func TestNobodyActsAsAnotherUser(t *testing.T) {
	users := usersOf(t, "ann:secret", "bob:secret")
	for zid, want := range map[string]error{"ann": nil, "bob": errOtherUser} {
		assert.ErrorIs(t, logIn(t, users, plain.Auth{Zid: zid, User: "ann", Pass: "secret"}.AsMechanism()), want)
		assert.ErrorIs(t, logIn(t, users, scram.Auth{Zid: zid, User: "ann", Pass: "secret"}.AsSha256Mechanism()), want)
	}
}

func TestAnUnknownUsersChallengeLooksLikeARealOne(t *testing.T) {
	challenge := func(users *Users, name string) string {
		answer, _, err := users.NewExchange("SCRAM-SHA-256").Step([]byte("n,,n=" + name + ",r=nonce"))
		require.NoError(t, err)
		return regexp.MustCompile(`^r=[^,]+,`).ReplaceAllString(string(answer), "")
	}
	users := usersOf(t, "ann:secret")
	assert.Equal(t, challenge(users, "eve"), challenge(usersOf(t, "ann:secret", "bob:secret"), "eve"))
	assert.NotEqual(t, challenge(users, "eve"), challenge(users, "eva"))
	assert.NotEqual(t, challenge(users, "eve"), challenge(newUsers(users.credentials, "another key"), "eve"))
	for _, name := range []string{"ann", "eve"} {
		assert.Regexp(t, `^[0-9a-z]{20,26}$`, users.orDecoy(Login{name, SHA256}).salt)
	}

	raw, err := FromSaltedPassword(SHA256, 8192, []byte("\x00\x01\x02"), make([]byte, 32))
	require.NoError(t, err)
	assert.Regexp(t, `^s=....,i=8192$`, challenge(newUsers(UserSet{{"ann", SHA256}: raw}, "key"), "eve"))
}

func TestNoErrorRepeatsAPassword(t *testing.T) {
	for _, line := range []string{
		"ann hunter2", "ann=hunter2", "add ann hunter2:x", `"ann:hunter2`, "User:ann:hunter2", ":hunter2", "*:hunter2", "remove hunter2",
		"ann:hunter2\x00", "ann:hunter2\xff", "ann:SCRAM-SHA-256$hunter2", "ann:" + strings.Repeat("hunter2", 200), "hunter2:",
	} {
		change, err := ParseUserLine(line)
		if err == nil {
			err = change(UserSet{})
		}
		require.Error(t, err, line)
		assert.NotContains(t, fault.Explain(err), "hunter2")
	}
}

// memory is a Folder.
type memory struct {
	files map[string][]byte
	err   error
}

func (m *memory) ReadFile(name string) ([]byte, error) {
	if m.files[name] == nil && m.err == nil {
		return nil, fs.ErrNotExist
	}
	return m.files[name], m.err
}

func (m *memory) WriteFile(name string, content []byte) error {
	if m.err == nil {
		m.files[name] = content
	}
	return m.err
}

func (m *memory) AwaitWrite() error { return nil }

func TestAChangeTakesEffectOnlyOnceItIsStored(t *testing.T) {
	folder, log := &memory{files: map[string][]byte{}, err: errors.New("away")}, &strings.Builder{}
	open := func() *Store { return NewStore(folder, slog.New(slog.NewTextHandler(log, nil))) }
	store, ann := open(), usersOf(t, "ann:secret")
	addAnn := func(set UserSet) { set[ann.sorted[0]] = ann.credentials[ann.sorted[0]] }
	names := func(store *Store) []string {
		users, err := store.Users()
		require.NoError(t, err)
		return users.Names()
	}
	require.ErrorIs(t, store.ChangeUsers("user 7", addAnn), folder.err, "while the file cannot be read")
	folder.err = nil
	require.Empty(t, names(store))
	folder.err = errors.New("full")
	require.ErrorIs(t, store.ChangeUsers("user 7", addAnn), folder.err)
	require.Empty(t, names(store))
	require.Empty(t, log.String())

	folder.err = nil
	require.NoError(t, store.ChangeUsers("user 7", addAnn))
	assert.Contains(t, log.String(), `user 7 set the SCRAM-SHA-256 credential of \"ann\"`)
	again := open()
	assert.Equal(t, []string{"ann"}, names(again))
	assert.Equal(t, store.users.Load().orDecoy(Login{"eve", SHA256}), again.users.Load().orDecoy(Login{"eve", SHA256}))

	a := aclsOf(t, "allow ann read group g").sorted[0].ACL
	assert.ErrorIs(t, store.ChangeACLs("user 7", func(set ACLSet) {
		for a.Name = strings.Repeat("g", 30_000); len(set.edits) < 200; a.Name += "g" {
			set.Add(a)
		}
	}), fault.OverLimit)
	assert.NotContains(t, folder.files, ACLsFile)
}
