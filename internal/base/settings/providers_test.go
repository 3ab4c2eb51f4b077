package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConfigProviders(t *testing.T) {
	const kafkas = "=org.apache.kafka.common.config.provider."
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "secrets"), []byte("user=app\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "password"), []byte("a b"), 0o600))
	t.Setenv("CLIENT", "billing")
	declared := "config.providers=file, dir,env,vault\nconfig.providers.file.class" + kafkas + "FileConfigProvider\n" +
		"config.providers.dir.class" + kafkas + "DirectoryConfigProvider\nconfig.providers.env.class" + kafkas + "EnvVarConfigProvider\n" +
		"config.providers.vault.class=a.VaultProvider\n"
	m, warnings, err := load(file(t, declared+"client.id=${env:CLIENT}-${other:x}\nsasl.jaas.config=${file:"+dir+"/secrets:user} ${dir:"+dir+":password}"), nil)
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Equal(t, map[string]string{"client.id": "billing-${other:x}", "sasl.jaas.config": "app a b"}, m.Client)

	for value, says := range map[string]string{
		"${env:NOT_SET}": "no variable NOT_SET", "${file:" + dir + "/secrets:x}": "has no key x", "${vault:a:b}": "VaultProvider",
	} {
		_, _, err := load(file(t, declared+"client.id="+value), nil)
		assert.ErrorContains(t, err, "my.properties:6: client.id")
		assert.ErrorContains(t, err, says)
	}
}

func TestAValueThatOnlyKafkaTakesGetsAWarning(t *testing.T) {
	for _, line := range []string{"log.segment.bytes=14", "partitioner=fnv1a", "compression.codec=inherit", "log.flush.interval.ms=-1", "replication.factor=-1"} {
		_, warnings, err := load(file(t, line), nil)
		require.NoError(t, err)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], line)
		_, _, err = load(nil, []string{line})
		assert.Error(t, err, "-X is meant for topicfs alone")
	}
}
