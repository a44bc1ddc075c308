package main

import (
	"slices"

	"github.com/apache/rocketmq-client-go/v2/admin"
)

// This client reads both lists as strict JSON.
var adminScenarios = []scenario{
	{name: "admin/topics", script: adminTopics},
	{name: "admin/groups", script: adminGroups},
}

func adminTopics(s *stage) {
	topic, queue := s.queue()
	listed := func() bool { return slices.Contains(must(tool.FetchAllTopicList(ctx)).TopicList, topic) }
	that(listed(), "the topic is listed")
	check(tool.DeleteTopic(ctx, admin.WithTopicDelete(topic), admin.WithBrokerAddrDelete(s.masters[queue.BrokerName])))
	eventually(func() { that(!listed(), "the deleted topic is not listed") })
}

func adminGroups(s *stage) {
	topic, queue := s.queue()
	s.listen(topic, &inbox{})
	eventually(func() {
		group := must(tool.GetAllSubscriptionGroup(ctx, s.masters[queue.BrokerName], timeout)).SubscriptionGroupTable[s.group]
		equal("the group's name, switch and retries", []any{group.GroupName, group.ConsumeEnable, group.RetryMaxTimes}, []any{s.group, true, 16})
	})
}
