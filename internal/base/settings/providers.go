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

// providers maps the names that a file's config.providers declares to their classes.
// Kafka's tools take secrets from other files and from the environment that way.
type providers map[string]string

func declaredProviders(file []property) providers {
	values := map[string]string{}
	for _, p := range file {
		values[p.key] = p.value
	}
	declared := providers{}
	for name := range strings.SplitSeq(values["config.providers"], ",") {
		name = strings.TrimSpace(name)
		if class := values["config.providers."+name+".class"]; class != "" {
			declared[name] = ClassName(class)
		}
	}
	return declared
}

// expand leaves alone what names no declared provider, since it may be part of a password.
func (d providers) expand(value string) (expanded string, err error) {
	if len(d) == 0 {
		return value, nil
	}
	expanded = variable.ReplaceAllStringFunc(value, func(text string) string {
		parts := variable.FindStringSubmatch(text)
		if class, declared := d[parts[1]]; declared && err == nil {
			text, err = provide(class, parts[2], parts[3])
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
		for _, p := range slices.Backward(found) {
			if p.key == key {
				return p.value, nil
			}
		}
		return "", fault.Invalid.Errorf("%s has no key %s", path, key)
	}
	return "", fault.Invalid.Errorf("its value comes from Java code, %s", class).
		Remedy("use Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider")
}
