package main

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var pushScenarios = []scenario{
	{name: "push/resumes", script: pushResumes},
	{name: "push/orderly", script: pushOrderly},
	{name: "push/broadcasting", script: pushBroadcasting},
	{name: "push/rebalance", script: pushRebalance},
	{name: "push/reset-while-online", script: pushReset},
	{name: "push/young-queue-is-read-whole", script: pushYoungQueue},
	{name: "filter/tags", script: filtered(consumer.TAG, "paid || sent")},
	{name: "filter/sql", script: filtered(consumer.SQL92, "step BETWEEN 1 AND 2")},
}

func pushResumes(s *stage) {
	topic, queues := s.topic()
	sender := s.producer()
	send(sender, topic, numbered("first", 40)...)
	first := s.listen(topic, &inbox{})
	first.expect(numbered("first", 40)...)
	s.awaitCommitted(queues...)
	check(first.consumer.Shutdown())
	s.awaitMembers(queues, 0)
	send(sender, topic, numbered("second", 8)...)
	s.listen(topic, &inbox{}).expect(numbered("second", 8)...)
}

func pushOrderly(s *stage) {
	topic, _ := s.topic()
	sender := s.producer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	for _, text := range numbered("m", 40) {
		must(sender.SendSync(ctx, message(topic, text).WithShardingKey("order-1")))
	}
	got := s.listen(topic, &inbox{}, consumer.WithConsumerOrder(true)).take(40)
	equal("the order", bodies(got), numbered("m", 40))
	equal("the sharding key", got[0].GetShardingKey(), "order-1")
}

func pushBroadcasting(s *stage) {
	topic, _ := s.topic()
	model := consumer.WithConsumerModel(consumer.BroadCasting)
	members := []*inbox{s.listen(topic, &inbox{}, model), s.listen(topic, &inbox{}, model)}
	send(s.producer(), topic, numbered("m", 8)...)
	for _, member := range members {
		member.expect(numbered("m", 8)...)
	}
}

func pushRebalance(s *stage) {
	topic, queues := s.topic()
	sender := s.producer()
	stayer, visitor := s.listen(topic, &inbox{}), s.listen(topic, &inbox{})
	s.awaitMembers(queues, 2)
	// The client does not show its queues, so rounds are sent until one is shared as it should be.
	round := 0
	awaitShares := func(stayers, visitors int) {
		eventually(func() {
			round++
			prefix := "round" + strconv.Itoa(round)
			share := func(member *inbox) []string {
				return slices.DeleteFunc(bodies(member.all()), func(text string) bool { return !strings.HasPrefix(text, prefix+"-") })
			}
			send(sender, topic, numbered(prefix, 4)...)
			eventually(func() {
				equal("the round's bodies", slices.Compact(sorted(append(share(stayer), share(visitor)...))), numbered(prefix, 4))
			})
			equal("the members' shares", []int{len(share(stayer)), len(share(visitor))}, []int{stayers, visitors})
		})
	}
	awaitShares(2, 2)
	check(visitor.consumer.Shutdown())
	s.awaitMembers(queues, 1)
	awaitShares(4, 0)
}

func pushReset(s *stage) {
	topic, queue := s.queue()
	sender := s.producer()
	send(sender, topic, "old")
	box := s.listen(topic, &inbox{})
	between := box.take(1)[0].StoreTimestamp + 1
	eventually(func() { that(time.Now().UnixMilli() > between, "the clock moves") })
	send(sender, topic, "recent")
	box.take(2)
	reply := call(s.masters[queue.BrokerName], resetOffset, fields{
		"topic": topic, "group": s.group, "timestamp": strconv.FormatInt(between, 10), "isForce": "true",
	})
	equal("the reply to the reset", reply.Code, 0)
	// RocketMQ applies a reset to the next pull, and this ends the one that it is holding.
	send(sender, topic, "live")
	eventually(func() {
		earlier := slices.DeleteFunc(bodies(box.all()), func(text string) bool { return text == "live" })
		equal("the deliveries of the earlier messages", earlier, []string{"old", "recent", "recent"})
	})
}

func pushYoungQueue(s *stage) {
	topic, queue := s.queue()
	send(s.producer(), topic, "early")
	eventually(func() { equal("the end of the queue", s.offset(maxOffset, queue), 1) })
	s.listen(topic, &inbox{}, consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset)).expect("early")
}

func filtered(kind consumer.ExpressionType, expression string) func(*stage) {
	return func(s *stage) {
		topic, queue := s.queue()
		sender := s.producer()
		for step, tag := range []string{"new", "paid", "sent", "closed"} {
			order := primitive.NewMessage(topic, []byte(tag)).WithTag(tag)
			order.WithProperty("step", strconv.Itoa(step))
			must(sender.SendSync(ctx, order))
		}
		box := s.listen(topic, &inbox{selector: consumer.MessageSelector{Type: kind, Expression: expression}})
		box.expect("paid", "sent")
		equal("the end of the queue", s.offset(maxOffset, queue), 4)
	}
}
