package settings

import (
	"slices"
	"strings"
)

// clientKeys are the settings of a cluster's client, as Java and librdkafka spell
// them. All keys about security count too, listed or not.
var clientKeys = []string{
	"acks",
	"basic.auth.credentials.source",
	"basic.auth.user.info",
	"bootstrap.servers",
	"client.id",
	"client.rack",
	"connections.max.idle.ms",
	"default.api.timeout.ms",
	"delivery.timeout.ms",
	"enable.ssl.certificate.verification",
	"fetch.max.bytes",
	"fetch.max.wait.ms",
	"fetch.message.max.bytes",
	"fetch.wait.max.ms",
	"https.ca.location",
	"https.ca.pem",
	"max.partition.fetch.bytes",
	"message.timeout.ms",
	"metadata.broker.list",
	"metadata.max.age.ms",
	"request.required.acks",
	"request.timeout.ms",
	"retry.backoff.ms",
	"sasl.jaas.config",
	"sasl.mechanism",
	"sasl.oauthbearer.token.command",
	"sasl.oauthbearer.token.endpoint.url",
	"sasl.password",
	"sasl.username",
	"schema.registry.url",
	"security.protocol",
	"socket.connection.setup.timeout.ms",
	"socket.timeout.ms",
	"ssl.ca.location",
}

func isClientKey(key string) bool {
	return isSecurityKey(key) || isRegistryKey(key) || slices.Contains(clientKeys, key)
}

// registryFamilies start the settings of a schema registry's client, which any source may have.
var registryFamilies = []string{"schema.registry.", "basic.auth.", "bearer.auth."}

func isRegistryKey(key string) bool {
	inFamily := slices.ContainsFunc(registryFamilies, func(family string) bool { return strings.HasPrefix(key, family) })
	return inFamily && plausibleKey().MatchString(key)
}

// TakeRegistry removes and returns the settings of a schema registry's client.
func TakeRegistry(k Keys) Keys { return k.TakeFamily(registryFamilies...) }

func isSecurityKey(key string) bool {
	family, _, _ := strings.Cut(strings.TrimPrefix(key, "enable."), ".")
	return plausibleKey().MatchString(key) && (family == "ssl" || family == "sasl" || family == "security")
}

// isSecret hides every security setting that is not known to be harmless, so that
// a key we have never heard of cannot leak. A URL may hold a password.
func isSecret(key string) bool {
	harmless := []string{
		"algorithm", "location", "mechanism", "mechanisms", "protocol", "protocols", "source", "type", "username", "verification",
	}
	return (isSecurityKey(key) || isRegistryKey(key)) && !slices.Contains(harmless, key[strings.LastIndexByte(key, '.')+1:])
}

// isLiteral says whether a key is a credential that only librdkafka has. Its files
// know no escapes, so a backslash there is a backslash.
func isLiteral(key string) bool {
	return key == "sasl.username" || key == "sasl.password" || key == "sasl.oauthbearer.client.secret"
}
