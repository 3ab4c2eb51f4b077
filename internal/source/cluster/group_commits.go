package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/source"
)

func (s *Source) Groups(ctx context.Context) (names []string, err error) {
	err = s.call(ctx, "list groups", func(ctx context.Context) error {
		listed, err := s.askGroups(ctx)
		names = s.withoutDeleted(ctx, listed)
		return err
	})
	return names, err
}

// withoutDeleted leaves out the groups that have neither members nor offsets, which Kafka goes
// on listing for a while. In doubt it keeps them.
func (s *Source) withoutDeleted(ctx context.Context, listed listedGroups) []string {
	commits, err := s.askCommits(ctx, listed.empty, listed.share, nil)
	if err != nil {
		return listed.all
	}
	deleted := map[string]bool{}
	for _, name := range listed.empty {
		deleted[name] = true
	}
	for _, c := range commits {
		delete(deleted, c.Group)
	}
	return slices.DeleteFunc(listed.all, func(name string) bool { return deleted[name] })
}

// listedGroups holds the names of all groups, sorted. share and empty are those among them that are share groups, or have no members.
type listedGroups struct{ all, share, empty []string }

func (s *Source) askGroups(ctx context.Context) (listed listedGroups, err error) {
	resp, err := ask(ctx, s.client, kmsg.NewPtrListGroupsRequest())
	for _, g := range resp.Groups {
		listed.all = append(listed.all, g.Group)
		if g.ProtocolType == "share" {
			listed.share = append(listed.share, g.Group)
		}
		if g.GroupState == "Empty" {
			listed.empty = append(listed.empty, g.Group)
		}
	}
	slices.Sort(listed.all)
	listed.all = slices.Compact(listed.all)
	return listed, cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
}

func (s *Source) Commits(ctx context.Context, names []string) (commits []source.Commit, err error) {
	what := "read the offsets of groups"
	if len(names) == 1 {
		what = "read the offsets of the group " + names[0]
	}
	err = s.call(ctx, what, func(ctx context.Context) (err error) {
		if names != nil {
			commits, err = s.askCommits(ctx, names, names, nil)
			return err
		}
		listed, listErr := s.askGroups(ctx)
		found, err := s.askCommits(ctx, listed.all, listed.share, nil)
		if len(found) > 0 || err == nil {
			commits = found // the last try, which the timeout cuts off, must not hide what the others read
		}
		return cmp.Or(listErr, unlessHidden(err))
	})
	return commits, err
}

// unlessHidden passes over the groups that the user may list but not describe.
func unlessHidden(err error) error {
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		return nil
	}
	return err
}

// askCommits asks each coordinator once about all its groups, in the given topics or else in all.
// It reports GroupAuthorizationFailed only if nothing else went wrong.
func (s *Source) askCommits(
	ctx context.Context, groups, maybeShare []string, topics []kmsg.OffsetFetchRequestGroupTopic,
) (commits []source.Commit, err error) {
	if len(groups) == 0 {
		return nil, nil
	}
	req := kmsg.NewPtrOffsetFetchRequest()
	for _, name := range groups {
		asked := kmsg.NewOffsetFetchRequestGroup()
		asked.Group, asked.Topics = name, topics
		req.Groups = append(req.Groups, asked)
	}
	resp, err := ask(ctx, s.client, req)
	note := func(code int16) {
		if code != 0 && code != kerr.GroupIDNotFound.Code && unlessHidden(err) == nil {
			err = kerr.ErrorForCode(code)
		}
	}
	found := map[string]bool{}
	for _, g := range resp.Groups {
		note(g.ErrorCode)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				note(p.ErrorCode)
				if p.ErrorCode == 0 && p.Offset != source.NoCommit && p.Partition >= 0 {
					found[g.Group] = true
					commits = append(commits, source.Commit{
						Group: g.Group, Topic: t.Topic, Partition: int(p.Partition), Offset: p.Offset, Metadata: orEmpty(p.Metadata),
					})
				}
			}
		}
	}
	maybeShare = slices.DeleteFunc(slices.Clone(maybeShare), func(name string) bool { return found[name] })
	if unlessHidden(err) == nil && len(maybeShare) > 0 {
		commits = append(commits, s.askShareStarts(ctx, maybeShare)...)
	}
	return commits, err
}

// askShareStarts returns where share groups start, which is the nearest that they have to a commit.
// It passes over errors: most brokers have no such groups, and each version says so differently.
func (s *Source) askShareStarts(ctx context.Context, groups []string) (starts []source.Commit) {
	req := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	for _, name := range groups {
		req.Groups = append(req.Groups, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: name})
	}
	resp, _ := ask(ctx, s.client, req)
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 && p.StartOffset >= 0 && p.Partition >= 0 {
					starts = append(starts, source.Commit{Group: g.GroupID, Topic: t.Topic, Partition: int(p.Partition), Offset: p.StartOffset})
				}
			}
		}
	}
	return starts
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
