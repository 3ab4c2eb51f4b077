package settings

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/internal/base/fault"
)

// File is the text of a properties file.
type File struct {
	Name string
	Text []byte
}

// Parse takes properties files and then overrides of the form key=value. Each file
// stands above those before it, and the overrides above all. Parse(nil, nil) gives the defaults.
func Parse(files []File, overrides []string) (m *Mount, warnings []string, err error) {
	return new(loader).load(files, overrides)
}

// ParseForFolder is Parse for a source that is not a cluster, so that a client's keys are among those that do not apply.
func ParseForFolder(files []File, overrides []string) (m *Mount, warnings []string, err error) {
	return (&loader{folder: true}).load(files, overrides)
}

// ParseFrom is either of those for a process that has left the working folder dir, against which it resolves the settings' paths.
func ParseFrom(dir string, forFolder bool, files []File, overrides []string) (m *Mount, warnings []string, err error) {
	return (&loader{dir: dir, folder: forFolder}).load(files, overrides)
}

// ReadFiles reads properties files, to be parsed later.
func ReadFiles(names ...string) (files []File, err error) {
	for _, name := range names {
		text, err := readSmallFile(name)
		if err != nil {
			return nil, err
		}
		files = append(files, File{name, text})
	}
	return files, nil
}

type loader struct {
	dir      string // or empty for the working folder
	folder   bool
	given    values
	origins  map[string]string // where each given setting stands
	ranks    map[string]int    // of the names that set each setting in the present file
	client   map[string]string
	unused   []string
	warnings []string
}

func (l *loader) load(files []File, overrides []string) (*Mount, []string, error) {
	l.given, l.origins, l.client = values{}, map[string]string{}, map[string]string{}
	for _, file := range files {
		if err := l.loadFile(file.Name, file.Text); err != nil {
			return nil, nil, err
		}
	}
	if err := l.loadOverrides(overrides); err != nil {
		return nil, nil, err
	}
	m := newMount(l.given, l.client)
	topic, err := m.Topic(nil)
	if err != nil {
		origins := []string{l.origins["min.compaction.lag.ms"], l.origins["max.compaction.lag.ms"], l.origins["remote.storage.enable"]}
		origins = slices.DeleteFunc(origins, func(origin string) bool { return origin == "" })
		return nil, nil, fmt.Errorf("%s: %w", strings.Join(origins, " and "), err)
	}
	if m.GroupConsumerHeartbeatIntervalMs >= m.GroupConsumerSessionTimeoutMs {
		return nil, nil, fault.Invalid.Errorf("group.consumer.heartbeat.interval.ms (%d) must be below group.consumer.session.timeout.ms (%d)",
			m.GroupConsumerHeartbeatIntervalMs, m.GroupConsumerSessionTimeoutMs)
	}
	if topic.RetentionBytes >= 0 && topic.RetentionBytes < topic.SegmentBytes {
		l.warnf("%s: retention.bytes (%d) is below segment.bytes (%d), and retention removes only whole segments",
			l.origins["retention.bytes"], topic.RetentionBytes, topic.SegmentBytes)
	}
	return m, l.warnings, nil
}

func (l *loader) loadFile(file string, data []byte) error {
	found, err := parseProperties(file, data)
	if err != nil {
		return err
	}
	l.ranks = map[string]int{}
	for _, p := range slices.SortedFunc(maps.Values(found), func(a, b property) int { return a.line - b.line }) {
		if strings.HasPrefix(p.key, "config.providers") {
			continue
		}
		if !isMountKey(p.key) {
			l.unused = append(l.unused, describeUnknown(p))
		} else if err := l.loadProperty(fmt.Sprintf("%s:%d", file, p.line), p, found); err != nil {
			return err
		}
	}
	l.warnUnused(file)
	return nil
}

func (l *loader) loadProperty(origin string, p property, file propertyFile) error {
	value, err := file.expand(l.dir, p.value)
	if err == nil {
		value, err = plainValue(p.key, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %s: %w", origin, p.key, err)
	}
	if nearest, needed := nearestValue(p.key, value); needed && nearest == "" {
		l.warnf("%s: %s=%s is ignored, since topicfs has nothing like it", origin, p.key, value)
		return nil
	} else if needed {
		l.warnf("%s: %s=%s is taken for %s, the nearest that topicfs has", origin, p.key, value, nearest)
		value = nearest
	}
	return l.set(origin, p.key, value)
}

// anchored returns a client's setting with any path in it resolved.
func (l *loader) anchored(key, value string) string {
	if path, isFile := strings.CutPrefix(value, "file:"); isFile && strings.HasSuffix(key, ".url") {
		return "file:" + pathFrom(l.dir, path)
	}
	// In place of a path, librdkafka takes "probe" for the system's authorities, and some people paste PEM.
	if strings.HasSuffix(key, ".location") && value != "probe" && !strings.Contains(value, "-----BEGIN") {
		return pathFrom(l.dir, value)
	}
	return value
}

func pathFrom(dir, path string) string {
	if dir == "" || path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func readSmallFile(file string) ([]byte, error) {
	const largest = 4 << 20
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, largest+1))
	if len(data) > largest {
		return nil, fault.Invalid.Errorf("%s is over %d MiB, too large for a properties file", file, largest>>20)
	}
	return data, err
}

func describeUnknown(p property) string {
	const slip = 2 // edits; a key that is further off is likely one of a broker's own
	if meant, edits := Nearest(p.key, mountKeys()); edits <= slip {
		return fmt.Sprintf("%s (did you mean %s?)", p.key, meant)
	}
	if plausibleKey().MatchString(p.key) || slices.Contains([]string{"listeners", "retries", "debug"}, p.key) {
		return p.key
	}
	return fmt.Sprintf("line %d", p.line)
}

func (l *loader) loadOverrides(overrides []string) error {
	l.ranks = map[string]int{}
	for _, override := range overrides {
		key, value, ok := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		if !ok && plausibleKey().MatchString(key) {
			return fault.Invalid.Errorf("-X %s has no value", key).Remedy("write -X %s=VALUE", key)
		} else if !ok {
			return fault.Invalid.Errorf("-X takes key=value")
		}
		if !isMountKey(key) {
			return fmt.Errorf("-X: %w", unknownKey(key, mountKeys()))
		}
		value, err := plainValue(key, value)
		if err != nil {
			return fmt.Errorf("-X: %s: %w", key, err)
		}
		if err := l.set("-X", key, value); err != nil {
			return err
		}
	}
	l.warnUnused("-X")
	return nil
}

// set takes a key for which isMountKey holds.
func (l *loader) set(origin, key, value string) (err error) {
	found, isSetting := names[key]
	if !isSetting {
		l.client[key] = l.anchored(key, value)
		if l.folder && !isRegistryKey(key) {
			l.unused = append(l.unused, key)
		} else if isCredential(key) && quoted.MatchString(value) {
			l.warnf("%s: the quotes around %s count as part of it; take them off if they are not", origin, key)
		}
		return nil
	}
	if value, err = found.kind(value); err != nil {
		return fmt.Errorf("%s: %s: %w", origin, key, err)
	}
	if rank, taken := l.ranks[found.setting.key]; !taken || found.rank <= rank {
		l.given[found.setting.key], l.origins[found.setting.key], l.ranks[found.setting.key] = value, origin, found.rank
	}
	return nil
}

func (l *loader) warnf(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func (l *loader) warnUnused(origin string) {
	if len(l.unused) > 0 {
		l.warnf("%s: ignored, since they do not apply: %s", origin, strings.Join(l.unused, ", "))
	}
	l.unused = nil
}
