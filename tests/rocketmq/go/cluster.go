package main

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// The requests that the scenarios need and the client does not offer.
const (
	queryOffset  = 14
	maxOffset    = 30
	consumerList = 38
	clusterInfo  = 106
	producerList = 204
	resetOffset  = 222
)

const timeout = 20 * time.Second

var nameservers = strings.Split(os.Getenv("SCENARIOS_NAMESERVERS"), ";")

type fields = map[string]string

type command struct {
	Code     int    `json:"code"`
	Language string `json:"language"`
	Remark   string `json:"remark,omitempty"`
	Fields   fields `json:"extFields"`
	body     string
}

// call makes one request on a connection of its own, and returns the reply whatever its code.
// It does not pass for the Go client, from which ApogeeMQ keeps the errors that it would misread.
func call(address string, code int, request fields) (reply command) {
	connection := must(net.DialTimeout("tcp", address, timeout))
	defer connection.Close()
	check(connection.SetDeadline(time.Now().Add(timeout)))
	header := must(json.Marshal(command{Code: code, Language: "OTHER", Fields: request}))
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(header)))
	must(connection.Write(append(frame, header...)))

	var lengths struct{ Frame, Header uint32 }
	check(binary.Read(connection, binary.BigEndian, &lengths))
	rest := make([]byte, lengths.Frame-4)
	must(io.ReadFull(connection, rest))
	check(json.Unmarshal(rest[:lengths.Header], &reply))
	reply.body = string(rest[lengths.Header:])
	return reply
}

// findMasters returns the address of each set's master. The body is not JSON: its ids may be bare.
func findMasters() (masters map[string]string) {
	set := regexp.MustCompile(`"([^"]+)":\{[^{}]*"brokerAddrs":\{[^{}]*?"?\b0"?:"([^"]+)"`)
	eventually(func() {
		masters = map[string]string{}
		for _, match := range set.FindAllStringSubmatch(call(nameservers[0], clusterInfo, fields{}).body, -1) {
			masters[match[1]] = match[2]
		}
		equal("the number of broker sets", len(masters), 2)
	})
	return masters
}

// offset asks for an offset of the queue, and returns -1 if there is none.
func (s *stage) offset(code int, queue *primitive.MessageQueue) int64 {
	reply := call(s.masters[queue.BrokerName], code, fields{
		"consumerGroup": s.group, "topic": queue.Topic, "queueId": strconv.Itoa(queue.QueueId), "setZeroIfNotFound": "false",
	})
	if reply.Code == 22 {
		return -1
	}
	that(reply.Code == 0, "request %d succeeds, but got %v", code, reply)
	return must(strconv.ParseInt(reply.Fields["offset"], 10, 64))
}

// awaitMembers waits until the masters of the queues list so many members of the stage's group.
func (s *stage) awaitMembers(queues []*primitive.MessageQueue, count int) {
	for _, queue := range queues {
		eventually(func() {
			list := call(s.masters[queue.BrokerName], consumerList, fields{"consumerGroup": s.group}).body
			equal("the number of members in "+list, strings.Count(list, "@"), count)
		})
	}
}

// awaitProducer waits until the masters of the queues have had a heartbeat from the stage's producer.
func (s *stage) awaitProducer(queues []*primitive.MessageQueue) {
	for _, queue := range queues {
		eventually(func() {
			reply := call(s.masters[queue.BrokerName], producerList, fields{"producerGroup": s.name("producers")})
			that(reply.Code == 0, "%s lists the producer, but said %v", queue.BrokerName, reply)
		})
	}
}
