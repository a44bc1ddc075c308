package main

import (
	"context"
	"slices"
	"sync"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// An inbox is a push consumer that keeps what it is given. Left empty, it accepts all of a topic.
type inbox struct {
	selector consumer.MessageSelector
	verdict  func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

	consumer rocketmq.PushConsumer
	lock     sync.Mutex
	received []*primitive.MessageExt
}

func (s *stage) listen(topic string, box *inbox, options ...consumer.Option) *inbox {
	box.consumer = must(rocketmq.NewPushConsumer(s.consumerOptions(options...)...))
	check(box.consumer.Subscribe(topic, box.selector, box.consume))
	check(box.consumer.Start())
	s.endings = append(s.endings, box.consumer.Shutdown)
	return box
}

func (box *inbox) consume(call context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	box.lock.Lock()
	box.received = append(box.received, messages...)
	box.lock.Unlock()
	if box.verdict == nil {
		return consumer.ConsumeSuccess, nil
	}
	return box.verdict(call, messages[0]), nil
}

func (box *inbox) all() []*primitive.MessageExt {
	box.lock.Lock()
	defer box.lock.Unlock()
	return slices.Clone(box.received)
}

// take waits for so many deliveries, and returns them in the order in which they came.
func (box *inbox) take(count int) []*primitive.MessageExt {
	eventually(func() { that(len(box.all()) >= count, "%d messages arrive, but got %.40q", count, bodies(box.all())) })
	return box.all()
}

// expect waits until exactly these bodies have arrived, in any order.
func (box *inbox) expect(texts ...string) {
	equal("the delivered bodies", sorted(bodies(box.take(len(texts)))), sorted(texts))
}

// expectAtLeastOnce waits until these bodies have arrived and no others, where repeats are allowed.
func (box *inbox) expectAtLeastOnce(texts ...string) {
	eventually(func() { equal("the delivered bodies", slices.Compact(sorted(bodies(box.all()))), sorted(texts)) })
}
