package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// Those with ApogeeMQ's SDK and users. This client has no TLS.
var apogeeScenarios = []scenario{
	{name: "cross-over/to-the-sdk", script: toSDK("短"), only: "apogee"},
	{name: "cross-over/to-the-sdk-zlib", script: toSDK(long), only: "apogee"},
	{name: "cross-over/from-the-sdk", script: fromSDK("短"), only: "apogee"},
	{name: "cross-over/from-the-sdk-empty", script: fromSDK(""), only: "apogee"},
	// The client knows neither codec.
	{name: "cross-over/from-the-sdk-lz4", script: fromSDK(long, "--compress", "lz4"), only: "apogee"},
	{name: "cross-over/from-the-sdk-zstd", script: fromSDK(long, "--compress", "zstd"), only: "apogee"},
	{name: "access/signatures", script: signatures, only: "apogee"},
}

var long = strings.Repeat("an order line; ", 2000)

func toSDK(text string) func(*stage) {
	return func(s *stage) {
		topic, _ := s.topic()
		order := message(topic, text).WithTag("已付").WithKeys([]string{"k1", "k2"}).WithShardingKey("customer-7")
		order.WithProperty("note", "备注")
		id := must(s.producer().SendSync(ctx, order)).MsgID
		got := s.apogee("consume", topic, "-g", s.group, "--count", "1")
		equal("the id, the tag, the keys and the property",
			[]any{got["message_id"], got["tag"], got["keys"], got["properties"].(map[string]any)["note"]},
			[]any{id, "已付", []any{"k1", "k2"}, "备注"})
		that(got["body"] == text, "the body is unchanged")
		equal("the id of the message with that id", s.apogee("message", "get", topic, id)["message_id"], any(id))
	}
}

func fromSDK(text string, flags ...string) func(*stage) {
	return func(s *stage) {
		topic, _ := s.topic()
		command := []string{"send", topic, text, "--tag", "已付", "--key", "k1", "--key", "k2", "--property", "note=备注"}
		id := s.apogee(append(command, flags...)...)["message_id"]
		got := s.listen(topic, &inbox{selector: consumer.MessageSelector{Type: consumer.TAG, Expression: "已付"}}).take(1)[0]
		equal("the id, the tag, the keys and the property",
			[]any{got.MsgId, got.GetTags(), got.GetKeys(), got.GetProperty("note")}, []any{id, "已付", "k1 k2", "备注"})
		that(string(got.Body) == text, "the body is unchanged; it has %d bytes", len(got.Body))
	}
}

func signatures(s *stage) {
	keys := primitive.Credentials{AccessKey: "shop", SecretKey: "the-long-secret-of-shop"}
	secretFile := func(name, secret string) string {
		file := filepath.Join(s.folder(), name)
		check(os.WriteFile(file, []byte(secret), 0o600))
		return file
	}
	clusterSecret := secretFile("cluster.secret", "the-long-secret-of-cluster")
	s.site(1, "--cluster-secret-file", clusterSecret)
	topic, login := s.name("topic"), []string{"--user", "cluster", "--secret-file", clusterSecret}
	s.apogee(append(login, "topic", "create", topic, "--queues", "1")...)
	s.apogee(append(login, "user", "create", "shop", "--new-secret-file", secretFile("shop.secret", keys.SecretKey),
		"--publish", topic, "--consume", topic, "--group", s.group)...)

	// The client sends a token, and leaves it out of the signature.
	withToken := primitive.Credentials{AccessKey: keys.AccessKey, SecretKey: keys.SecretKey, SecurityToken: "token"}
	signing := s.producer(producer.WithCredentials(keys))
	eventually(func() { send(signing, topic, "signed") })
	send(s.producer(producer.WithCredentials(withToken)), topic, "with a token")
	for name, wrong := range map[string]primitive.Credentials{"no key": {}, "a wrong secret": {AccessKey: "shop", SecretKey: "another"}} {
		_, err := s.producer(producer.WithCredentials(wrong)).SendSync(ctx, message(topic, name))
		that(err != nil, "a send with %s fails", name)
	}
	send(signing, topic, "last")
	s.listen(topic, &inbox{}, consumer.WithCredentials(keys)).expect("signed", "with a token", "last")
}
