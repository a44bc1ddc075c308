package main

import (
	"bytes"
	"context"
	"slices"
	"strings"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// Those in which a broker calls a producer back, or the client sends more than it was given.
var exchangeScenarios = []scenario{
	{name: "transaction/ends-and-check-backs", script: transactions},
	{name: "request/sync", script: requestAndReply},
	{name: "trace/send", script: traceSend},
}

// A ledger reads both outcomes from the body: the local one, then "/", then the answer to a check.
type ledger struct{}

func outcome(body []byte, step int) primitive.LocalTransactionState {
	return map[string]primitive.LocalTransactionState{
		"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "unknown": primitive.UnknowState,
	}[strings.Split(string(body), "/")[step]]
}

func (ledger) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	return outcome(half.Body, 0)
}

func (ledger) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	return outcome(half.Body, 1)
}

func transactions(s *stage) {
	topic, _ := s.queue()
	sender := must(rocketmq.NewTransactionProducer(ledger{}, s.producerOptions()...))
	check(sender.Start())
	s.endings = append(s.endings, sender.Shutdown)
	for _, text := range []string{"rollback/unknown", "unknown/rollback", "unknown/unknown", "commit/unknown", "unknown/commit"} {
		must(sender.SendMessageInTransaction(ctx, message(topic, text)))
	}
	s.listen(topic, &inbox{}).expectAtLeastOnce("commit/unknown", "unknown/commit")
}

func requestAndReply(s *stage) {
	topic, queues := s.topic()
	replier := s.producer(producer.WithGroupName(s.name("repliers")))
	s.listen(topic, &inbox{verdict: func(_ context.Context, request *primitive.MessageExt) consumer.ConsumeResult {
		// The client ignores the body that it is given here.
		if reply, err := consumer.CreateReplyMessage(request, nil); err == nil && string(request.Body) != "hello" {
			reply.Body = bytes.ToUpper(request.Body)
			// A failure shows as the requester's timeout.
			_, _ = replier.SendSync(ctx, reply)
		}
		return consumer.ConsumeSuccess
	}})
	requester := s.producer()
	// A reply may go to any broker, which must have had a heartbeat from the requester.
	send(requester, topic, "hello")
	s.awaitProducer(queues)
	for _, text := range numbered("ping", 4) {
		equal("the reply", string(must(requester.Request(ctx, timeout, message(topic, text))).Body), strings.ToUpper(text))
	}
}

func traceSend(s *stage) {
	topic, _ := s.queue()
	sender := s.producer(producer.WithTrace(&primitive.TraceConfig{Access: primitive.Local, NamesrvAddrs: nameservers}))
	id := send(sender, topic, "m").MsgID
	traces := s.listen("RMQ_SYS_TRACE_TOPIC", &inbox{})
	eventually(func() {
		isOurs := func(trace string) bool { return strings.Contains(trace, "Pub\x01") && strings.Contains(trace, id) }
		that(slices.ContainsFunc(bodies(traces.all()), isOurs), "the send of %s is traced", id)
	})
}
