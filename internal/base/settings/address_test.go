package settings

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"topicfs/internal/base/fault"
)

func TestHostAndPort(t *testing.T) {
	for text, want := range map[string]string{
		"kafka_1:9092":             "kafka_1 9092",
		"[fe80::1%eth0]:1":         "fe80::1%eth0 1",
		"kafka":                    `"kafka" has no port`,
		"kafka:70000":              "not a number up to 65535",
		"me:hunter2":               "not a number up to 65535",
		"9092:9092":                "9092 is not a host",
		"::1:9092":                 "more than one colon",
		"kafka:1:me:hunter2":       "more than one colon",
		"me:hunter2@kafka:1":       "no user or password",
		"SSL://kafka:1":            "no prefix",
		"kafka:1/orders":           "no path, topic or options",
		"kafka:1?password=hunter2": "no path, topic or options",
		"a:1,b:2":                  "only one address",
		`"kafka":1`:                "a quote",
		"${BROKER}:1":              "a placeholder",
		"*:1":                      "a placeholder",
	} {
		host, port, err := ParseHostPort(text, "")
		got := fmt.Sprint(host, " ", port)
		if err != nil {
			got = err.Error()
		}
		assert.Contains(t, got, want, text)
		assert.NotContains(t, got, "hunter2")
	}
}

func TestHTTPURL(t *testing.T) {
	for text, want := range map[string]string{
		"HTTPS://registry/":              "host registry",
		"https://login/a@b.example/x":    "host login",
		"http://me:hunter2%2F@registry":  "host registry",
		"registry:8081":                  "does not start with http://",
		"me:hunter2@registry":            "does not start with http://",
		"http:/registry":                 "does not start with http://",
		"http://":                        "no valid host",
		"http://registry:port":           "no valid host",
		"http://me:hunter2/x@registry":   "%2F for /",
		"http://me:1/hunter2@registry":   "%2F for /",
		"http://me:a@hunter2#b@registry": "%23 for #",
		"http://me:hunter2%@registry":    "%25 for %",
	} {
		var got string
		if parsed, err := ParseHTTPURL("a.url", text); err != nil {
			got = fault.Explain(err)
		} else {
			got = "host " + parsed.Host
		}
		assert.Contains(t, got, want, text)
		assert.NotContains(t, got, "hunter2")
	}
}
