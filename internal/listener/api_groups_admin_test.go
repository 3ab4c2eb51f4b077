package listener

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDescribeGroupsGivesTheAuthorizedOperations(t *testing.T) {
	f := newFixture(t)
	topic, ctx := f.createTopic("t"), f.ctx()
	require.NoError(t, topic.CreateGroup(ctx, "g"))
	require.NoError(t, topic.Chown(ctx, "groups/g", 4001, -1))
	operations := func(uid uint32, include bool) int32 {
		c := f.as(uid)
		defer c.charge.release()
		request := &kmsg.DescribeGroupsRequest{Groups: []string{"g"}, IncludeAuthorizedOperations: include}
		return c.describeGroups(ctx, request).(*kmsg.DescribeGroupsResponse).Groups[0].AuthorizedOperations
	}
	const read, remove, describe, describeConfigs, alterConfigs = 1 << 3, 1 << 6, 1 << 8, 1 << 10, 1 << 11
	assert.EqualValues(t, read|remove|describe|describeConfigs|alterConfigs, operations(0, true))
	assert.EqualValues(t, read|describe|describeConfigs|alterConfigs, operations(4001, true))
	assert.EqualValues(t, describe|describeConfigs, operations(4002, true))
	assert.EqualValues(t, -1<<31, operations(0, false))
}

func TestDescribingAGroupCostsNothingForTheOthers(t *testing.T) {
	f := newFixture(t)
	c, ctx, made := f.as(0), f.ctx(), 0
	cost := func(count int) float64 {
		for ; made < count; made++ {
			require.NoError(t, f.createTopic(fmt.Sprint("t", made)).CreateGroup(ctx, fmt.Sprint("g", made)))
		}
		return testing.AllocsPerRun(20, func() {
			c.describeGroups(ctx, &kmsg.DescribeGroupsRequest{Groups: []string{"g0"}})
			c.deleteGroups(ctx, &kmsg.DeleteGroupsRequest{Groups: []string{"none"}})
			c.fetchOffsets(ctx, kmsg.OffsetFetchRequestGroup{Group: "g0"}, false)
			c.charge.release()
		})
	}
	few := cost(3)
	assert.Less(t, cost(30), 1.5*few)
}
