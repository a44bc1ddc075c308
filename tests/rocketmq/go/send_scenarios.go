package main

import (
	"context"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var sendScenarios = []scenario{
	{name: "send/sync", script: sendSync},
	{name: "send/async-and-one-way", script: sendWithoutWaiting},
	{name: "send/batch", script: sendBatch},
	{name: "send/compressed", script: sendCompressed},
	{name: "send/delayed", script: sendDelayed},
	{name: "send/creates-the-topic", script: sendCreates},
	{name: "send/namespace", script: sendInNamespace},
}

func sendSync(s *stage) {
	topic, _ := s.topic()
	order := message(topic, "m").WithTag("已付").WithKeys([]string{"k1", "k2"})
	order.WithProperty("note", `"quoted" \ 备注`)
	order.Flag = -77
	sent := must(s.producer().SendSync(ctx, order))
	got := s.listen(topic, &inbox{}).take(1)[0]
	equal("the message",
		[]any{got.MsgId, got.OffsetMsgId, *got.Queue, got.QueueOffset, string(got.Body), got.Flag, got.StoreHost},
		[]any{sent.MsgID, sent.OffsetMsgID, *sent.MessageQueue, sent.QueueOffset, "m", order.Flag, s.masters[got.Queue.BrokerName]})
	for _, name := range []string{"TAGS", "KEYS", "note"} {
		equal("the property "+name, got.GetProperty(name), order.GetProperty(name))
	}
	that(got.GetProperty("CLUSTER") != "", "the broker names its cluster")
}

func sendWithoutWaiting(s *stage) {
	topic, _ := s.topic()
	sender := s.producer()
	outcomes := make(chan error, 20)
	for _, text := range numbered("async", 20) {
		check(sender.SendAsync(ctx, func(_ context.Context, _ *primitive.SendResult, err error) { outcomes <- err }, message(topic, text)))
	}
	for _, text := range numbered("one-way", 20) {
		check(<-outcomes)
		check(sender.SendOneWay(ctx, message(topic, text)))
	}
	s.listen(topic, &inbox{}).expect(append(numbered("async", 20), numbered("one-way", 20)...)...)
}

func sendBatch(s *stage) {
	topic, _ := s.queue()
	texts := numbered("m", 5)
	var batch []*primitive.Message
	for _, text := range texts {
		batch = append(batch, message(topic, text).WithTag("tag-"+text))
	}
	ids := strings.Split(must(s.producer().SendSync(ctx, batch...)).OffsetMsgID, ",")
	equal("the number of ids", len(ids), 5)
	for _, got := range s.listen(topic, &inbox{}).take(5) {
		text := texts[got.QueueOffset]
		// This client gives a batch's messages no unique key, so the offset id stands in.
		equal("the body, the tag and the id", []string{string(got.Body), got.GetTags(), got.MsgId}, []string{text, "tag-" + text, ids[got.QueueOffset]})
	}
}

func sendCompressed(s *stage) {
	topic, _ := s.queue()
	text := strings.Repeat("an order line; ", 2000)
	send(s.producer(), topic, text)
	got := s.listen(topic, &inbox{}).take(1)[0]
	that(string(got.Body) == text, "the body is unchanged; it has %d bytes", len(got.Body))
	that(int(got.StoreSize) < len(text)/4, "it travels compressed, not in %d bytes", got.StoreSize)
}

func sendDelayed(s *stage) {
	topic, _ := s.queue()
	sender := s.producer()
	start := time.Now()
	must(sender.SendSync(ctx, message(topic, "level").WithDelayTimeLevel(2)))
	timed := message(topic, "timer")
	timed.WithProperty("TIMER_DELAY_SEC", "4")
	must(sender.SendSync(ctx, timed))
	box := s.listen(topic, &inbox{})
	box.expect("level", "timer")
	for _, got := range box.all() {
		waited := got.StoreTimestamp - start.UnixMilli()
		that(waited >= 3000, "%s waits longer than %d ms", got.Body, waited)
	}
}

func sendCreates(s *stage) {
	topic := s.name("topic")
	send(s.producer(), topic, "first")
	eventually(func() { must(tool.FetchPublishMessageQueues(ctx, topic)) })
	s.listen(topic, &inbox{}).expect("first")
}

func sendInNamespace(s *stage) {
	topic := s.name("topic")
	queue := s.create("north%"+topic, 1, 1)[0]
	send(s.producer(producer.WithNamespace("north")), topic, "m")
	s.listen(topic, &inbox{}, consumer.WithNamespace("north")).expect("m")
	equal("the messages in the prefixed topic", s.offset(maxOffset, queue), 1)
}
