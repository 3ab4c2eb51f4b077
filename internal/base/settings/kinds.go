package settings

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
)

// kind checks a value as typed, and returns it as Kafka would store it.
type kind func(value string) (string, error)

func number(parse func(string) (int64, error), minimum, maximum int64) kind {
	return func(value string) (string, error) {
		n, err := parse(value)
		switch {
		case err != nil:
			return "", err
		case n < minimum:
			return "", fault.Invalid.Errorf("%s is below the minimum, %d", quote(value), minimum)
		case n > maximum:
			return "", fault.Invalid.Errorf("%s is above the maximum, %d", quote(value), maximum)
		}
		return strconv.FormatInt(n, 10), nil
	}
}

func size(minimum, maximum int64) kind { return number(ParseBytes, minimum, maximum) }

// timeIn is a length of time whose bare numbers count in the given unit.
func timeIn(unit, minimum int64) kind {
	return number(func(s string) (int64, error) { return parseTime(s, unit) }, minimum, never)
}

func millis(minimum int64) kind { return timeIn(1, minimum) }

// brokerRetention takes any negative number for "no limit", as a broker does.
func brokerRetention(unit int64) kind {
	return number(func(s string) (int64, error) {
		n, err := parseTime(s, unit)
		return max(n, -1), err
	}, -1, never)
}

func count(minimum, maximum int64) kind {
	return number(func(s string) (int64, error) {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil {
			return 0, fault.Invalid.Errorf("%s is not a whole number that fits 64 bits", quote(s))
		}
		return n, nil
	}, minimum, maximum)
}

func ratio(value string) (string, error) {
	n, err := strconv.ParseFloat(value, 64)
	if inRange := n >= 0 && n <= 1; err != nil || !inRange {
		return "", fault.Invalid.Errorf("%s is not a number from 0 to 1, such as 0.5", quote(value))
	}
	return strconv.FormatFloat(n, 'f', -1, 64), nil
}

func oneOf(choices ...string) kind {
	return func(value string) (string, error) {
		for _, choice := range choices {
			if strings.EqualFold(value, choice) {
				return choice, nil
			}
		}
		return "", fault.Invalid.Errorf("%s is not one of %s", quote(value), strings.Join(choices, ", "))
	}
}

// orAlias also takes the spellings that Kafka's clients have for the same values.
func (k kind) orAlias(aliases map[string]string) kind {
	return func(value string) (string, error) {
		if meant, ok := aliases[value]; ok {
			value = meant
		}
		return k(value)
	}
}

func boolean(value string) (string, error) { return oneOf("true", "false")(value) }

// EmptyList is how kafka-configs.sh spells an empty value, which a bare "key=" would take away
// instead. As a cleanup.policy it keeps records for ever.
const EmptyList = "[]"

// policies also takes a list in the brackets that kafka-configs.sh asks for.
func policies(value string) (string, error) {
	if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
		value = value[1 : len(value)-1]
	}
	if strings.TrimSpace(value) == "" {
		return EmptyList, nil
	}
	var list []string
	for item := range strings.SplitSeq(value, ",") {
		policy, err := oneOf("delete", "compact")(strings.TrimSpace(item))
		if err != nil {
			return "", err
		}
		if !slices.Contains(list, policy) {
			list = append(list, policy)
		}
	}
	return strings.Join(list, ","), nil
}

// Items splits a normalized list.
func Items(list string) []string {
	if list == EmptyList || list == "" {
		return nil
	}
	return strings.Split(list, ",")
}

func gzipLevel(value string) (string, error) {
	level, err := count(-1, 9)(value)
	if level == "0" {
		return "", fault.Invalid.Errorf("%s is neither -1 nor from 1 to 9", quote(value))
	}
	return level, err
}

var (
	kafkaVersion = regexp.MustCompile(`^(0\.(8|9|10|11)\.\d|[1-3]\.\d)(\.\d+)?(-IV\d)?$`)
	replica      = regexp.MustCompile(`^(\d+:\d+)?$`)
)

func formatVersion(value string) (string, error) {
	if !kafkaVersion.MatchString(value) {
		return "", fault.Invalid.Errorf("%s is not a version of Kafka before 4, such as 2.8 or 3.0-IV1", quote(value))
	}
	return value, nil
}

func replicas(value string) (string, error) {
	list := strings.Trim(strings.Join(strings.Fields(value), ""), "[]")
	if list == "" {
		return EmptyList, nil
	}
	if list != "*" && slices.ContainsFunc(Items(list), func(item string) bool { return !replica.MatchString(item) }) {
		return "", fault.Invalid.Errorf("%s is neither * nor a list of PARTITION:BROKER, such as 0:1,1:2", quote(value))
	}
	return list, nil
}
