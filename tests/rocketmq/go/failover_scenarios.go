package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var failoverScenarios = []scenario{
	{name: "failover/kill", script: failoverByKill, only: "apogee"},
	{name: "failover/sigterm", script: failoverBySigterm, only: "apogee"},
}

// traffic is steady sends that are never repeated, and a consumer that sends some of them back.
type traffic struct {
	topic        string
	sender       rocketmq.Producer
	sent         int
	acknowledged []string
	failures     []string
	accepted     sync.Map
}

func (s *site) traffic() *traffic {
	t := &traffic{topic: s.name("topic"), sender: s.producer(producer.WithRetry(0))}
	s.apogee("topic", "create", t.topic, "--queues", "2")
	s.listen(t.topic, &inbox{verdict: func(_ context.Context, got *primitive.MessageExt) consumer.ConsumeResult {
		if got.ReconsumeTimes == 0 && strings.HasSuffix(string(got.Body), "3") {
			return consumer.ConsumeRetryLater
		}
		t.accepted.Store(string(got.Body), true)
		return consumer.ConsumeSuccess
	}})
	return t
}

// sendUntil sends one message at each test of the condition.
func (t *traffic) sendUntil(what string, holds func() bool) {
	eventually(func() {
		t.sent++
		text := fmt.Sprint("m-", t.sent)
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if result, err := t.sender.SendSync(limited, message(t.topic, text)); err == nil && result.Status == primitive.SendOK {
			t.acknowledged = append(t.acknowledged, text)
		} else {
			t.failures = append(t.failures, fmt.Sprint(text, ": ", result, err))
		}
		that(holds(), "%s; the last failure was %v", what, t.failures[max(0, len(t.failures)-1):])
	})
}

func (t *traffic) sendMore() {
	wanted := len(t.acknowledged) + 15
	t.sendUntil("sends go on", func() bool { return len(t.acknowledged) >= wanted })
}

func (t *traffic) awaitDelivery() {
	for _, text := range t.acknowledged {
		eventually(func() {
			_, accepted := t.accepted.Load(text)
			that(accepted, "%s arrives, of %d", text, t.sent)
		})
	}
}

func failoverByKill(s *stage) {
	site := s.site(3)
	t := site.traffic()
	t.sendMore()
	check(site.brokers[0].Process.Kill())
	t.sendMore()
	t.awaitDelivery()
}

func failoverBySigterm(s *stage) {
	site := s.site(3)
	t := site.traffic()
	t.sendMore()
	check(site.brokers[0].Process.Signal(syscall.SIGTERM))
	exit := make(chan error, 1)
	go func() { exit <- site.brokers[0].Wait() }()
	t.sendUntil("the old master exits", func() bool { return len(exit) > 0 })
	check(<-exit)
	t.sendMore()
	equal("the failed sends", t.failures[:min(3, len(t.failures))], nil)
	t.awaitDelivery()
}
