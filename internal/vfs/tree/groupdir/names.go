package groupdir

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"topicfs/internal/base/fault"
	"topicfs/internal/vfs"
	"topicfs/internal/vfs/tree/node"
)

// shortenedMark stands before the hash in a shortened name. No encoded name holds it.
const shortenedMark = "%~"

// groupFolderName encodes a group's name as a key's. Kafka also allows the empty name and
// ones that no file can have, which show as their start and a hash.
func groupFolderName(group string) string {
	name := node.EscapeName(group)
	if name != "" && len(name) <= node.MaxNameBytes {
		return name
	}
	const kept, hashBytes = 200, 8
	hash := sha256.Sum256([]byte(group))
	return fmt.Sprintf("%s%s%x", strings.ToValidUTF8(name[:min(len(name), kept)], ""), shortenedMark, hash[:hashBytes])
}

func groupFolders(groups []string) []vfs.Entry {
	entries := node.Folders(groups...)
	for i := range entries {
		entries[i].Name = groupFolderName(entries[i].Name)
	}
	return entries
}

// parseGroupName returns the group that mkdir is to make.
func parseGroupName(name string) (string, error) {
	group, err := url.PathUnescape(name)
	if err != nil {
		return "", fault.Invalid.Errorf("a %% in a group's name needs two hex digits after it").Remedy("write a literal %% as %%25")
	}
	return group, nil
}

// findGroup returns the group that a folder's name stands for.
func findGroup(
	ctx context.Context, name string,
	list func(context.Context) ([]string, error), exists func(context.Context, string) (bool, error),
) (string, error) {
	var candidates []string
	if strings.Contains(name, shortenedMark) {
		groups, err := list(ctx)
		if err != nil {
			return "", err
		}
		for _, group := range groups {
			if groupFolderName(group) == name {
				return group, nil
			}
		}
	} else if group, err := parseGroupName(name); err == nil && group != name {
		candidates = append(candidates, group)
	}
	// A name is also tried as it is, so that a path with an unescaped % finds its group.
	for _, group := range append(candidates, name) {
		if found, err := exists(ctx, group); found || err != nil {
			return group, err
		}
	}
	return "", node.ErrAbsent()
}
