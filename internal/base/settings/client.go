package settings

import (
	"maps"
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

// Keys holds those of a client's settings that nothing has read yet.
type Keys map[string]string

// Take removes a setting under all its names, and returns the first value, trimmed.
func (k Keys) Take(names ...string) string {
	_, value := k.TakeNamed(names...)
	return value
}

// TakeNamed is Take that also says which name gave the value.
func (k Keys) TakeNamed(names ...string) (name, value string) {
	for _, candidate := range slices.Backward(names) {
		if text := strings.TrimSpace(k.TakeExact(candidate)); text != "" {
			name, value = candidate, text
		}
	}
	return name, value
}

// TakeExact is for passwords, in which spaces count.
func (k Keys) TakeExact(name string) string {
	defer delete(k, name)
	return k[name]
}

// TakeFamily removes and returns all settings that start with one of the prefixes.
func (k Keys) TakeFamily(prefixes ...string) Keys {
	family := Keys{}
	for key := range k {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			family[key] = k.TakeExact(key)
		}
	}
	return family
}

// Names lists the settings that are left, sorted.
func (k Keys) Names() []string { return slices.Sorted(maps.Keys(k)) }

// ParseBool reads a boolean as librdkafka does, which covers Java's spelling.
func ParseBool(text string) (value, ok bool) {
	text = strings.ToLower(text)
	value = slices.Contains([]string{"true", "t", "1"}, text)
	return value, value || slices.Contains([]string{"false", "f", "0"}, text)
}
