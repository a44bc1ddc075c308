package main

import (
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var pullScenarios = []scenario{
	{name: "pull/from-an-offset", script: pullFrom},
	{name: "pull/poll-and-ack", script: pullPoll},
}

func (s *stage) puller(topic string) rocketmq.PullConsumer {
	puller := must(rocketmq.NewPullConsumer(s.consumerOptions()...))
	check(puller.Subscribe(topic, consumer.MessageSelector{}))
	check(puller.Start())
	s.endings = append(s.endings, puller.Shutdown)
	return puller
}

func pullFrom(s *stage) {
	topic, queue := s.queue()
	send(s.producer(), topic, numbered("m", 40)...)
	eventually(func() { equal("the end of the queue", s.offset(maxOffset, queue), 40) })
	result := must(s.puller(topic).PullFrom(ctx, queue, 3, 100))
	equal("the status", result.Status, primitive.PullFound)
	equal("next, min and max", []int64{result.NextBeginOffset, result.MinOffset, result.MaxOffset}, []int64{35, 0, 40})
	equal("the bodies", bodies(primitive.DecodeMessage(result.GetBody())), numbered("m", 35)[3:])
}

func pullPoll(s *stage) {
	topic, queues := s.topic()
	send(s.producer(), topic, numbered("m", 8)...)
	puller := s.puller(topic)
	var polled []*primitive.MessageExt
	eventually(func() {
		for len(polled) < 8 {
			request := must(puller.Poll(ctx, time.Second))
			polled = append(polled, request.GetMsgList()...)
			puller.ACK(ctx, request, consumer.ConsumeSuccess)
		}
	})
	equal("the polled bodies", sorted(bodies(polled)), numbered("m", 8))
	check(puller.PersistOffset(ctx, topic))
	s.awaitCommitted(queues...)
}
