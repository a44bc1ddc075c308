package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.equal;
import static scenarios.Check.fails;
import static scenarios.Check.near;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The ways to send, and what is stored. */
final class SendScenarios {
  private SendScenarios() {}

  static void fill(Suite suite) {
    suite.add("send/sync", SendScenarios::sync);
    suite.add("send/record", SendScenarios::storedRecord);
    suite.add("send/async", SendScenarios::async);
    suite.add("send/one-way", SendScenarios::oneWay);
    suite.add("send/batch", SendScenarios::batch);
    suite.add("send/selector", SendScenarios::selector);
    suite.add("send/same-id-twice", SendScenarios::sameIdTwice);
    suite.add("send/zlib", stage -> compressed(stage, CompressionType.ZLIB, 0x300));
    suite.add("send/lz4", stage -> compressed(stage, CompressionType.LZ4, 0x100));
    suite.add("send/zstd", stage -> compressed(stage, CompressionType.ZSTD, 0x200));
    suite.add("send/size-limit", SendScenarios::sizeLimit);
  }

  private static void sync(Stage stage) throws Exception {
    String topic = stage.topic();
    var results = new HashMap<String, SendResult>();
    for (String text : numbered("m", 12)) {
      results.put(text, stage.producer().send(message(topic, text)));
    }
    var used =
        results.values().stream().map(SendResult::getMessageQueue).distinct().sorted().toList();
    equal("the queues that were used", used, stage.cluster.queues(topic));
    for (var stored : stage.read(topic, 12)) {
      var result = results.get(body(stored));
      equal("the status", result.getSendStatus(), SendStatus.SEND_OK);
      equal("the id", stored.getMsgId(), result.getMsgId());
      equal("the offset id", ((MessageClientExt) stored).getOffsetMsgId(), result.getOffsetMsgId());
      equal(
          "the queue",
          new MessageQueue(topic, stored.getBrokerName(), stored.getQueueId()),
          result.getMessageQueue());
      equal("the queue offset", stored.getQueueOffset(), result.getQueueOffset());
    }
  }

  private static void storedRecord(Stage stage) throws Exception {
    var queue = stage.queue();
    byte[] bytes = {0, 1, 2, -1, -2, 0};
    var result =
        stage.producer().send(new Message(queue.getTopic(), "已付", "k1 k2", -77, bytes, true));
    equal("the region", result.getRegionId(), "DefaultRegion");
    equal("the transaction id", result.getTransactionId(), result.getMsgId());
    that(result.isTraceOn(), "the reply allows traces");

    var stored = stage.read(queue.getTopic(), 1).get(0);
    equal("the body", Arrays.toString(stored.getBody()), Arrays.toString(bytes));
    equal("the CRC", stored.getBodyCRC(), UtilAll.crc32(bytes));
    equal("the topic", stored.getTopic(), queue.getTopic());
    equal("the tag", stored.getTags(), "已付");
    equal("the keys", stored.getKeys(), "k1 k2");
    equal("the flag", stored.getFlag(), -77);
    equal("the system flag", stored.getSysFlag(), 0);
    equal("the queue offset", stored.getQueueOffset(), 0);
    equal("the retries", stored.getReconsumeTimes(), 0);
    equal("the store host", stored.getStoreHost().toString(), "/" + stage.cluster.master(queue));
    equal("the born host", stored.getBornHostString(), "127.0.0.1");
    near("the born time", stored.getBornTimestamp(), stage.start);
    near("the store time", stored.getStoreTimestamp(), stored.getBornTimestamp());
  }

  private static void async(Stage stage) throws Exception {
    String topic = stage.topic();
    var receipts = new ArrayList<Receipt>();
    for (String text : numbered("m", 100)) {
      var receipt = new Receipt();
      stage.producer().send(message(topic, text), receipt);
      receipts.add(receipt);
    }
    for (var receipt : receipts) {
      equal("the status", receipt.get().getSendStatus(), SendStatus.SEND_OK);
    }
    equal("the bodies", bodies(stage.read(topic, 100)), numbered("m", 100));
  }

  private static void oneWay(Stage stage) throws Exception {
    String topic = stage.topic();
    for (String text : numbered("m", 20)) {
      stage.producer().sendOneway(message(topic, text));
    }
    equal("the bodies", bodies(stage.read(topic, 20)), numbered("m", 20));
  }

  private static void batch(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    stage.producer().send(message(topic, "before"));
    var batch = new ArrayList<Message>();
    for (String text : numbered("m", 5)) {
      batch.add(
          new Message(
              topic, "tag-" + text, "key-" + text, batch.size(), text.getBytes(UTF_8), true));
    }
    var result = stage.producer().send(batch);
    equal("the first offset", result.getQueueOffset(), 1);

    var stored = stage.read(topic, 6).subList(1, 6);
    equal("the bodies", stored.stream().map(Messages::body).toList(), numbered("m", 5));
    equal(
        "the ids",
        stored.stream().map(MessageExt::getMsgId).collect(Collectors.joining(",")),
        result.getMsgId());
    equal(
        "the offset ids",
        stored.stream()
            .map(each -> ((MessageClientExt) each).getOffsetMsgId())
            .collect(Collectors.joining(",")),
        result.getOffsetMsgId());
    for (var each : stored) {
      equal("the tag", each.getTags(), "tag-" + body(each));
      equal("the key", each.getKeys(), "key-" + body(each));
      equal("the flag", each.getFlag(), each.getQueueOffset() - 1);
    }
  }

  private static void selector(Stage stage) throws Exception {
    String topic = stage.topic();
    var queues = stage.cluster.queues(topic);
    MessageQueueSelector byNumber =
        (offered, message, number) -> offered.stream().sorted().toList().get((Integer) number / 3);
    var texts = numbered("m", 12);
    for (int number = 0; number < texts.size(); number++) {
      var result = stage.producer().send(message(topic, texts.get(number)), byNumber, number);
      equal("the queue", result.getMessageQueue(), queues.get(number / 3));
      equal("the offset", result.getQueueOffset(), number % 3);
    }
    equal(
        "the bodies, queue by queue",
        stage.read(topic, 12).stream().map(Messages::body).toList(),
        texts);
  }

  /** An application that reuses a message object keeps its id, so an id marks no duplicate. */
  private static void sameIdTwice(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var reused = message(topic, "first");
    String id = stage.producer().send(reused).getMsgId();
    reused.setBody("second".getBytes(UTF_8));
    equal("the second id", stage.producer().send(reused).getMsgId(), id);
    equal("the bodies", bodies(stage.read(topic, 2)), List.of("first", "second"));
  }

  private static void compressed(Stage stage, CompressionType codec, int bits) throws Exception {
    String topic = stage.queue().getTopic();
    String text = "an order line; ".repeat(2000);
    stage.start(Version.compressing(stage.name("producers"), codec)).send(message(topic, text));
    var stored = stage.read(topic, 1).get(0);
    that(
        body(stored).equals(text),
        "the body is unchanged; it has " + stored.getBody().length + " bytes");
    equal("the codec bits", stored.getSysFlag() & 0x700, bits);
    that(
        stored.getStoreSize() < text.length() / 4,
        "it travels compressed, not in " + stored.getStoreSize() + " bytes");
  }

  private static void sizeLimit(Stage stage) throws Exception {
    var queue = stage.queue();
    var producer = stage.producer();
    producer.setMaxMessageSize(8 << 20);
    producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    byte[] largest = new byte[4 << 20];
    new Random(1).nextBytes(largest);
    producer.send(new Message(queue.getTopic(), largest), queue);
    var refusal =
        fails(
            "a body over 4 MiB",
            MQBrokerException.class,
            () ->
                producer.send(new Message(queue.getTopic(), new byte[largest.length + 1]), queue));
    equal("its code", refusal.getResponseCode(), 13);
    that(
        Arrays.equals(stage.read(queue.getTopic(), 1).get(0).getBody(), largest),
        "the largest body is unchanged");
  }
}
