package main

import (
	"context"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var retryScenarios = []scenario{
	{name: "retry/dead-letter", script: retryUntilDead},
	{name: "retry/orderly-dead-letter", script: retryInPlaceUntilDead},
}

func failing(result consumer.ConsumeResult) *inbox {
	return &inbox{verdict: func(_ context.Context, got *primitive.MessageExt) consumer.ConsumeResult {
		if string(got.Body) == "poison" {
			return result
		}
		return consumer.ConsumeSuccess
	}}
}

func deadLetter(s *stage) *primitive.MessageExt {
	awaitQueues("%DLQ%"+s.group, 1)
	return s.listen("%DLQ%"+s.group, &inbox{}, consumer.WithGroupName(s.name("repairs"))).take(1)[0]
}

func retryUntilDead(s *stage) {
	topic, queue := s.queue()
	// A new group's first member finds the retry topic only at its next poll, 30 s later.
	founder := s.listen(topic, &inbox{})
	awaitQueues("%RETRY%"+s.group, 1)
	// One that left with a heartbeat in flight would stay on RocketMQ's list, and keep the queue.
	send(s.producer(), topic, "first")
	founder.expect("first")
	s.awaitCommitted(queue)
	check(founder.consumer.Shutdown())
	s.awaitMembers([]*primitive.MessageQueue{queue}, 0)

	id := send(s.producer(), topic, "poison").MsgID
	box := s.listen(topic, failing(consumer.ConsumeRetryLater), consumer.WithMaxReconsumeTimes(2))
	for retries, got := range box.take(3) {
		equal("the id, the topic and the retries", []any{got.MsgId, got.Topic, int(got.ReconsumeTimes)}, []any{id, topic, retries})
	}
	dead := deadLetter(s)
	equal("the dead letter", []string{dead.MsgId, dead.GetProperty("RETRY_TOPIC")}, []string{id, topic})
	equal("the deliveries", len(box.all()), 3)
}

func retryInPlaceUntilDead(s *stage) {
	topic, _ := s.queue()
	send(s.producer(), topic, "poison", "next")
	box := s.listen(topic, failing(consumer.SuspendCurrentQueueAMoment), consumer.WithConsumerOrder(true),
		consumer.WithMaxReconsumeTimes(1), consumer.WithSuspendCurrentQueueTimeMillis(50*time.Millisecond))
	equal("the dead letter", string(deadLetter(s).Body), "poison")
	box.expectAtLeastOnce("poison", "next")
}
