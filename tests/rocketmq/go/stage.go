package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var (
	ctx = context.Background()
	// Lets a scenario run again on servers that have kept its earlier topics.
	run = strconv.FormatInt(time.Now().UnixMilli(), 36)
	// The client shares one admin within a process, however often it is asked for another.
	tool = must(admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver(nameservers))))
)

// A stage holds one scenario's own topics, groups and clients.
type stage struct {
	prefix      string
	group       string
	nameservers []string
	masters     map[string]string
	clients     int
	endings     []func() error
}

func newStage(name string) *stage {
	prefix := strings.ReplaceAll(name, "/", "-") + "-" + run
	return &stage{prefix: prefix, group: prefix + "-group", nameservers: nameservers, masters: findMasters()}
}

func (s *stage) close() {
	slices.Reverse(s.endings)
	for _, ending := range s.endings {
		// What the scenario checks is over, and some clients are already shut down.
		_ = ending()
	}
}

func (s *stage) name(role string) string {
	return s.prefix + "-" + role
}

// instance gives a client connections of its own, as if it were another process.
func (s *stage) instance() string {
	s.clients++
	return s.name(fmt.Sprint("client", s.clients))
}

// create makes a topic on so many sets, and returns its queues.
func (s *stage) create(topic string, sets, queuesOnEach int) []*primitive.MessageQueue {
	made := 0
	for _, address := range s.masters {
		if made++; made <= sets {
			check(tool.CreateTopic(ctx, admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(address),
				admin.WithReadQueueNums(queuesOnEach), admin.WithWriteQueueNums(queuesOnEach)))
		}
	}
	return awaitQueues(topic, sets*queuesOnEach)
}

func awaitQueues(topic string, count int) (queues []*primitive.MessageQueue) {
	eventually(func() {
		queues = must(tool.FetchPublishMessageQueues(ctx, topic))
		equal("the queues in the route of "+topic, len(queues), count)
	})
	return queues
}

// topic creates a topic with two queues on each set.
func (s *stage) topic() (string, []*primitive.MessageQueue) {
	return s.name("topic"), s.create(s.name("topic"), 2, 2)
}

// queue creates a topic with a single queue.
func (s *stage) queue() (string, *primitive.MessageQueue) {
	return s.name("queue"), s.create(s.name("queue"), 1, 1)[0]
}

func (s *stage) producerOptions(more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNameServer(s.nameservers), producer.WithGroupName(s.name("producers")),
		producer.WithInstanceName(s.instance()), producer.WithSendMsgTimeout(timeout),
	}, more...)
}

func (s *stage) producer(options ...producer.Option) rocketmq.Producer {
	sender := must(rocketmq.NewProducer(s.producerOptions(options...)...))
	check(sender.Start())
	s.endings = append(s.endings, sender.Shutdown)
	return sender
}

func (s *stage) consumerOptions(more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNameServer(s.nameservers), consumer.WithGroupName(s.group),
		consumer.WithInstance(s.instance()), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

// awaitCommitted waits until the brokers hold the end of each queue as the group's offset.
func (s *stage) awaitCommitted(queues ...*primitive.MessageQueue) {
	for _, queue := range queues {
		eventually(func() {
			equal(fmt.Sprint("the offset of ", queue), s.offset(queryOffset, queue), s.offset(maxOffset, queue))
		})
	}
}

func message(topic, text string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(text))
}

func send(sender rocketmq.Producer, topic string, texts ...string) (last *primitive.SendResult) {
	for _, text := range texts {
		last = must(sender.SendSync(ctx, message(topic, text)))
		equal("the status of "+text, last.Status, primitive.SendOK)
	}
	return last
}

// numbered returns texts that sort in the order of their numbers.
func numbered(prefix string, count int) (texts []string) {
	for number := range count {
		texts = append(texts, fmt.Sprintf("%s-%03d", prefix, number))
	}
	return texts
}

func bodies(messages []*primitive.MessageExt) (texts []string) {
	for _, each := range messages {
		texts = append(texts, string(each.Body))
	}
	return texts
}

func sorted(texts []string) []string {
	texts = slices.Clone(texts)
	slices.Sort(texts)
	return texts
}
