package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
	"topicfs/internal/source"
)

const timestampTypeKey = "message.timestamp.type"

// decidesWhatIsKept reports whether a setting matters enough to be carried over even where the source only inherits it.
func decidesWhatIsKept(key string) bool {
	return slices.Contains([]string{policyKey, retentionMsKey, tombstonesKey, retentionBytesKey, "max.message.bytes", compactionLagKey}, key)
}

// suitsACluster is false for a setting that a broker does not know, that its operators should decide,
// or that would change or refuse old records.
func suitsACluster(key string) bool {
	ofTiering := strings.HasPrefix(key, "remote.") || strings.HasPrefix(key, "local.")
	ofReplicas := strings.HasSuffix(key, ".replicas") || key == "unclean.leader.election.enable"
	return !settings.IsWriterKey(key) && !ofTiering && !ofReplicas && !slices.Contains([]string{
		"file.delete.delay.ms", "flush.messages", "flush.ms", "index.interval.bytes", "preallocate", "segment.index.bytes",
		timestampTypeKey, "message.timestamp.before.max.ms", "message.timestamp.difference.max.ms",
		"max.decompressed.message.bytes", "message.downconversion.enable", "message.format.version",
	}, key)
}

// sourceSettings returns the source's settings that somebody has chosen, and that suit the destination.
func (t *topicCopy) sourceSettings(ctx context.Context) (map[string]string, error) {
	entries, err := t.source.Config(ctx)
	if err != nil {
		return nil, err
	}
	kafka, _, err := settings.Parse(nil, []string{retentionMsKey + "=7d"})
	if err != nil {
		return nil, err
	}
	defaults, chosen := kafka.TopicEntries(nil), map[string]string{}
	for _, e := range entries {
		// Kafka's default says nothing of what anyone wants, and must not replace the destination's own.
		isChosen := e.Set || decidesWhatIsKept(e.Key) && !slices.Contains(defaults, e)
		if isChosen && settings.IsTopicKey(e.Key) && (!t.toCluster() || suitsACluster(e.Key)) {
			chosen[e.Key] = cmp.Or(e.Value, settings.EmptyList) // "" would inherit
		}
	}
	return chosen, nil
}

// wantedSettings is what the destination is to set for itself. Beside that it returns what it has now.
func (t *topicCopy) wantedSettings(ctx context.Context) (wanted map[string]string, own []settings.Entry, err error) {
	if wanted, err = t.sourceSettings(ctx); err != nil {
		return nil, nil, err
	}
	if own, err = t.dest.Config(ctx); err != nil {
		return nil, nil, err
	}
	if t.toCluster() {
		t.keepAllCopied(wanted, own)
	}
	for key, minimum := range t.state.Eased {
		if value, _ := strconv.ParseInt(wanted[key], 10, 64); value < minimum {
			wanted[key] = fmt.Sprint(minimum)
		}
	}
	for _, e := range t.DestSettings.Entries() {
		// Whether syncs wait for an archive is for the destination to say, which may have none.
		if e.Set && settings.IsTopicKey(e.Key) && e.Key != "archive.sync" && (!t.toCluster() || !settings.IsWriterKey(e.Key)) {
			wanted[e.Key] = e.Value
		}
	}
	return wanted, own, nil
}

// carrySettings follows the source's changes, but leaves alone what someone has set in the destination.
func (t *topicCopy) carrySettings(ctx context.Context) error {
	wanted, entries, err := t.wantedSettings(ctx)
	if errors.Is(err, fault.Denied) {
		t.warnOnce("settings", fmt.Errorf("the settings are not carried over: %w", err))
		return t.checkTimestampType()
	}
	if err != nil {
		return err
	}
	own := map[string]string{}
	for _, e := range entries {
		if e.Set {
			own[e.Key] = cmp.Or(e.Value, settings.EmptyList)
		}
	}
	if t.toCluster() && (t.dest.Info().Settings.LogAppendTime || t.state.Config[timestampTypeKey] != "") {
		wanted[timestampTypeKey] = "CreateTime"
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(wanted)), maps.Keys(t.state.Config))
	keys = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(keys))), func(key string) bool { return key == policyKey })
	// The policy comes last. Otherwise it could start to delete by the old retention limits.
	for _, key := range append(keys, policyKey) {
		if err := t.carrySetting(ctx, key, wanted[key], own[key]); err != nil {
			return err
		}
	}
	return t.checkTimestampType()
}

func (t *topicCopy) checkTimestampType() error {
	if t.toCluster() && t.dest.Info().Settings.LogAppendTime {
		return refusedError{fault.Invalid.Errorf("the destination's topic %s would replace the records' timestamps", t.name.to).
			Remedy("set its %s to CreateTime until the copy is done", timestampTypeKey)}
	}
	return nil
}

func (t *topicCopy) carrySetting(ctx context.Context, key, wanted, own string) error {
	subject, carried := key+"="+wanted, t.state.Config[key]
	chosenInDest := own != carried && own != wanted
	if _, refused := t.warned.Load(subject); refused || wanted == carried || chosenInDest {
		return nil
	}
	if own != wanted {
		err := t.dest.Configure(ctx, key, wanted)
		if errors.Is(err, fault.Invalid) || errors.Is(err, fault.Denied) || errors.Is(err, fault.NotPermitted) {
			t.warnOnce(subject, fault.Invalid.Errorf("%s is not carried over: %s", subject, err.Error()))
			return nil
		}
		if err != nil {
			return err
		}
	}
	t.change(func(s *state) { s.Config[key] = wanted })
	return nil
}

// accessFor keeps the owners and modes of a data folder or its archive. No other source has any of its own.
func (t *topicCopy) accessFor(from source.Topic) source.Access {
	if _, keeps := from.(source.OwnedTopic); keeps {
		return from.Info().Access
	}
	return source.Access{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Mode: 0o755}
}

// carryPermissions keeps a backup from being more open than its source.
func (t *topicCopy) carryPermissions(ctx context.Context) error {
	from, fromFolder := t.source.(source.OwnedTopic)
	to, toFolder := t.dest.(source.StoreTopic)
	if !fromFolder || !toFolder {
		return nil
	}
	access := t.source.Info().Access
	if access != t.dest.Info().Access {
		if err := t.dest.SetAccess(ctx, access); err != nil {
			return err
		}
	}
	paths := []string{"append", "config", "ctl"}
	for name := range t.state.Groups {
		paths = append(paths, source.GroupPrefix+name)
	}
	for _, path := range paths {
		own := from.Permissions(path)
		if own.Over(access) != to.Permissions(path).Over(access) && own != (source.Permissions{}) {
			if err := to.SetPermissions(ctx, path, own); err != nil && !errors.Is(err, fault.NotFound) {
				return err
			}
		}
	}
	return nil
}
