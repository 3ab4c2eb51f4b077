package settings

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/internal/base/fault"
)

// loadBothWays gives a line to a mount as -X, and in a file.
func loadBothWays(t *testing.T, line string, check func(m *Mount, warnings []string, err error)) {
	check(Parse(nil, []string{line}))
	check(Parse([]File{{t.Name(), []byte(line)}}, nil))
}

func TestQuotesAroundAValueAreDropped(t *testing.T) {
	for _, line := range []string{`retention.ms="7d"`, `retention.ms = '7d'`, `retention.ms=“7d”`, `retention.ms="7d" # a week`} {
		loadBothWays(t, line, func(m *Mount, _ []string, err error) {
			require.NoError(t, err, line)
			topic, err := m.Topic(nil)
			require.NoError(t, err)
			assert.EqualValues(t, week, topic.RetentionMs, line)
		})
		_, value, _, err := ParseLine(line)
		assert.Equal(t, "7d", value, err)
	}
	_, value, _, _ := ParseLine(`cleanup.policy=""`)
	assert.Equal(t, `""`, value, "it must not pass for a line that takes the policy away")

	for _, c := range []struct {
		key, typed, want string
		warns            bool
	}{
		{"security.protocol", `"SASL_SSL"`, "SASL_SSL", false},
		{"client.id", `"billing"`, "billing", false},
		{"ssl.ca.location", `"/my files/ca#1.pem"`, "/my files/ca#1.pem", false},
		{"schema.registry.url", `'http://registry:8081'`, "http://registry:8081", false},
		{"sasl.jaas.config", `'a.B required ssl.ca.location="c";'`, `a.B required ssl.ca.location="c";`, false},
		{"sasl.oauthbearer.token.command", `"/my tools/token"`, `"/my tools/token"`, false},
		{"sasl.password", `a,client.id=b`, `a,client.id=b`, false},
		{"sasl.password", `"hunter2"`, `"hunter2"`, true},
		{"ssl.keystore.password", `'hunter2'`, `'hunter2'`, true},
	} {
		loadBothWays(t, c.key+"="+c.typed, func(m *Mount, warnings []string, err error) {
			require.NoError(t, err, c)
			assert.Equal(t, c.want, m.Client[c.key])
			if assert.Equal(t, c.warns, len(warnings) > 0, c) && c.warns {
				assert.Contains(t, warnings[0], "the quotes around "+c.key)
				assert.NotContains(t, warnings[0], "hunter2")
			}
		})
	}
}

func TestTwoSettingsOnOneLineAreRefused(t *testing.T) {
	for line, later := range map[string]string{
		"retention.ms=7d,segment.ms=1h":                    "segment.ms",
		"client.id=billing,security.protocol=SSL":          "security.protocol",
		"security.protocol=SASL_SSL sasl.password=hunter2": "sasl.password",
		"sasl.username=billing;sasl.password=hunter2":      "sasl.password",
	} {
		loadBothWays(t, line, func(_ *Mount, _ []string, err error) {
			require.ErrorContains(t, err, later+" follows in its value")
			assert.NotContains(t, fault.Explain(err), "hunter2")
		})
	}
}
