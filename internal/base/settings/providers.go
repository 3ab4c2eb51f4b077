package settings

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
)

// variable is ${PROVIDER:[PATH:]KEY}.
var variable = regexp.MustCompile(`\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}`)

// expand fills in variables from the providers that the file declares. Kafka's tools take secrets from other files
// and from the environment that way. It leaves alone what names no declared provider, since it may be part of a password.
func (f propertyFile) expand(dir, value string) (expanded string, err error) {
	declared := strings.Split(strings.Join(strings.Fields(f["config.providers"].value), ""), ",")
	expanded = variable.ReplaceAllStringFunc(value, func(text string) string {
		parts := variable.FindStringSubmatch(text)
		class := f["config.providers."+parts[1]+".class"].value
		if class != "" && slices.Contains(declared, parts[1]) && err == nil {
			text, err = provide(ClassName(class), pathFrom(dir, parts[2]), parts[3])
		}
		return text
	})
	return expanded, err
}

func provide(class, path, key string) (string, error) {
	switch class {
	case "EnvVarConfigProvider":
		if value, set := os.LookupEnv(key); set {
			return value, nil
		}
		return "", fault.Invalid.Errorf("the environment has no variable %s", key)
	case "DirectoryConfigProvider":
		text, err := readSmallFile(filepath.Join(path, key))
		return string(text), err
	case "FileConfigProvider":
		text, err := readSmallFile(path)
		if err != nil {
			return "", err
		}
		found, err := parseProperties(path, text)
		if err != nil {
			return "", err
		}
		if p, ok := found[key]; ok {
			return p.value, nil
		}
		return "", fault.Invalid.Errorf("%s has no key %s", path, key)
	}
	return "", fault.Invalid.Errorf("its value comes from Java code, %s", class).
		Remedy("use Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider")
}
