package settings

import (
	"net"
	"net/url"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
)

// ParseHostPort reads HOST:PORT, whose host may be empty. Without a defaultPort, the port must be there.
// An error repeats only the host, since the rest may be a password. The caller adds the remedy.
func ParseHostPort(text, defaultPort string) (host string, port uint16, err *fault.Error) {
	switch {
	case strings.Contains(text, "@"):
		return "", 0, fault.Invalid.Errorf("an address takes no user or password")
	case strings.Contains(text, "://"):
		return "", 0, fault.Invalid.Errorf("the address takes no prefix such as PLAINTEXT://")
	case strings.ContainsAny(text, "/?#"):
		return "", 0, fault.Invalid.Errorf("an address ends with its port, and takes no path, topic or options")
	case strings.Contains(text, ","):
		return "", 0, fault.Invalid.Errorf("only one address can be given")
	case strings.ContainsAny(text, " \t\"'“”`<>{}$*=\\"):
		return "", 0, fault.Invalid.Errorf("the address holds a space, a quote or a placeholder")
	}
	if !strings.Contains(text, ":") || strings.HasSuffix(text, "]") {
		text += ":" + defaultPort
	}
	host, digits, splitErr := net.SplitHostPort(text)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	_, notNumeric := strconv.ParseUint(host, 10, 64)
	switch {
	case splitErr != nil:
		return "", 0, fault.Invalid.Errorf("the address has more than one colon, or brackets that are not around an IPv6 host")
	case notNumeric == nil && host != "0":
		return "", 0, fault.Invalid.Errorf("%s is not a host", host)
	case digits == "":
		return "", 0, fault.Invalid.Errorf("%s has no port", quote(host))
	case portErr != nil:
		return "", 0, fault.Invalid.Errorf("the port of %s is not a number up to 65535", quote(host))
	}
	return host, uint16(number), nil
}

// ParseHTTPURL reads the URL that a setting gives. An error never repeats it, since it may hold a password.
func ParseHTTPURL(key, text string) (*url.URL, error) {
	scheme, rest, _ := strings.Cut(strings.ToLower(text), "://")
	if scheme != "http" && scheme != "https" {
		return nil, fault.Invalid.Errorf("%s does not start with http:// or https://", key).Remedy("write it as https://HOST[:PORT][/PATH]")
	}
	parsed, err := url.Parse(text)
	// A slash in a password ends the host early, so that a piece of the password would pass for it.
	cutShort := err == nil && strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") &&
		(parsed.User != nil || strings.Contains(parsed.Host, ":"))
	switch {
	case cutShort, err != nil && strings.Contains(rest, "@"):
		return nil, fault.Invalid.Errorf("%s has a user or password with a character that means something else in a URL", key).
			Remedy("write %s", "%2F for /, %3F for ?, %23 for #, %40 for @ and %25 for %")
	case err != nil || parsed.Hostname() == "":
		return nil, fault.Invalid.Errorf("%s has no valid host and port", key).Remedy("write it as %s://HOST[:PORT][/PATH]", scheme)
	}
	return parsed, nil
}
