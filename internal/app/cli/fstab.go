package cli

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// fromMountHelper turns the command line that mount(8) gives a helper into
// "topicfs mount --daemon", and leaves any other as it is. There are two forms:
//
//	mount.topicfs SOURCE MNT [-sfnv] [-o OPTIONS] [-t TYPE]   for the type topicfs
//	topicfs SOURCE MNT -o OPTIONS                             from mount.fuse, for fuse.topicfs
func fromMountHelper(args []string) ([]string, error) {
	if !calledByMount(args) {
		return args, nil
	}
	var operands, options []string
	var switches string
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		switch word := rest[0]; {
		case word == "-o" && len(rest) > 1:
			rest = rest[1:]
			options = append(options, splitOptions(rest[0])...)
		case word == "-t" && len(rest) > 1:
			rest = rest[1:]
		case !strings.HasPrefix(word, "-"):
			operands = append(operands, word)
		case strings.Trim(word, "-sfnv") == "":
			switches += word
		default:
			return nil, usageErrorf("as a helper of mount(8), topicfs takes SOURCE MNT [-sfnv] [-o OPTIONS], and not %s", word)
		}
	}
	line := []string{"topicfs", "mount", "--daemon"}
	for _, option := range options {
		flag, err := flagForOption(option)
		if err != nil && !strings.Contains(switches, "s") { // -s: pass over unknown options
			return nil, err
		}
		if flag != "" {
			line = append(line, flag)
		}
	}
	if strings.Contains(switches, "f") { // -f: do all but mount
		return nil, exitStatus(exitDone)
	}
	return slices.Concat(line, []string{"--"}, operands), nil
}

func calledByMount(args []string) bool {
	if len(args) > 0 && strings.HasPrefix(filepath.Base(args[0]), "mount.") {
		// The daemon that a helper starts has the helper's name too, and a line that is translated already.
		return len(args) < 3 || args[1] != "mount" || !strings.HasPrefix(args[2], "--")
	}
	if len(args) != 5 || args[3] != "-o" {
		return false
	}
	_, isCommand := findCommand(args[1])
	return !isCommand
}

// optionPattern is one of a list of options. Double quotes keep commas in it.
var optionPattern = regexp.MustCompile(`(?:"[^"]*"|[^,])+`)

func splitOptions(list string) []string {
	var options []string
	for _, option := range optionPattern.FindAllString(list, -1) {
		if name, value, ok := strings.Cut(option, `="`); ok && strings.HasSuffix(value, `"`) {
			option = name + "=" + strings.TrimSuffix(value, `"`)
		}
		if last := len(options) - 1; last >= 0 && (option == "compact" || option == "delete") &&
			strings.Contains(options[last], "cleanup.policy=") {
			options[last] += "," + option
			continue
		}
		options = append(options, option)
	}
	return options
}

// kernelOptions are those that "topicfs mount" passes on to the kernel.
var kernelOptions = []string{
	"noexec", "noatime", "nodiratime", "nosymfollow", "sync", "dirsync", "context", "fscontext", "defcontext", "rootcontext",
}

// flagForOption returns the flag of "topicfs mount" that an option stands for, or
// "" for one that speaks only to mount(8) or changes nothing here.
func flagForOption(option string) (string, error) {
	name, value, hasValue := strings.Cut(option, "=")
	flagName := strings.ReplaceAll(name, "_", "-")
	f, isFlag := mountCommand().flag(flagName)
	switch {
	case name == "ro":
		return "--read-only", nil
	case name == "rw":
		return "--read-only=false", nil
	case slices.Contains(kernelOptions, name):
		return "--kernel-option=" + option, nil
	case isStandardOption(name):
		return "", nil
	case isFlag && hasValue:
		return "--" + flagName + "=" + value, nil
	case isFlag && !f.TakesValue():
		return "--" + flagName, nil
	case isFlag:
		return "", usageErrorf("the mount option %s needs a value", name)
	case hasValue && (strings.Contains(name, ".") || name == "partitions" || name == "partitioner"):
		return "-X=" + option, nil
	case name == "remount":
		return "", usageErrorf("topicfs cannot remount: unmount it, and mount it again")
	}
	return "", usageErrorf("unknown mount option %q", name)
}

// isStandardOption knows the options that any filesystem may be given. A mount
// is always nosuid and nodev, and keeps no access times.
func isStandardOption(name string) bool {
	negatable := []string{
		"atime", "auto", "dev", "diratime", "exec", "iversion", "lazytime", "relatime", "strictatime", "suid", "user", "users",
	}
	others := []string{"_netdev", "async", "comment", "default_permissions", "defaults", "group", "loud", "nofail", "owner", "silent"}
	return slices.Contains(negatable, strings.TrimPrefix(name, "no")) || slices.Contains(others, name) ||
		strings.HasPrefix(strings.ToLower(name), "x-")
}
