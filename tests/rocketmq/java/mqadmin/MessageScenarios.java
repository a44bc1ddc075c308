package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.body;
import static scenarios.Messages.message;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/** The commands that find, print and send messages. */
final class MessageScenarios {
  private MessageScenarios() {}

  static void fill(Suite suite) {
    suite.add("queryMsgTraceById", MessageScenarios::trace);
    suite.add("queryMsgById-ByUniqueKey-ByOffset", MessageScenarios::find);
    suite.add("queryMsgById-pushes-to-a-client", MessageScenarios::push);
    suite.add("sendMessage-queryMsgByKey", MessageScenarios::sendAndFind);
    suite.add("printMsg-consumeMessage", MessageScenarios::print);
  }

  private static void find(Stage stage) throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    var consumer = stage.consumer(topic);
    Backlog.online(stage, consumer, topic);
    stage.send(topic, List.of("before"));
    var sent =
        stage.producer().send(new Message(topic, "paid", "order-1", "wanted".getBytes(UTF_8)));
    stage.awaitCommitted(consumer, topic);
    var outputs =
        List.of(
            Mqadmin.run("queryMsgById", "-t", topic, "-i", sent.getOffsetMsgId()),
            Mqadmin.run("queryMsgByUniqueKey", "-t", topic, "-i", sent.getMsgId()),
            Mqadmin.run(
                "queryMsgByOffset", "-t", topic, "-b", queue.getBrokerName(), "-i", 0, "-o", 1));
    for (var output : outputs) {
      output.has(
          "Topic: " + topic,
          "Tags: [paid]",
          "Keys: [order-1]",
          "Queue Offset: 1\n",
          "Store Host: " + stage.cluster.master(queue),
          "UNIQ_KEY=" + sent.getMsgId(),
          "consumerGroup=" + stage.group + ", trackType=CONSUMED,");
      var saved = Path.of(output.row("Message", "Body", "Path:").get(3));
      equal("the body saved by " + output.command(), Files.readString(saved), "wanted");
    }
    for (var output : outputs) {
      Files.deleteIfExists(Path.of(output.row("Message", "Body", "Path:").get(3)));
    }
  }

  private static void push(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var consumer = stage.consumer(topic);
    var inbox = Backlog.online(stage, consumer, topic);
    var sent = stage.send(topic, List.of("m")).get(0);
    inbox.take(1);
    Mqadmin.run(
            "queryMsgById",
            "-t",
            topic,
            "-i",
            sent.getOffsetMsgId(),
            "-g",
            stage.group,
            "-d",
            consumer.buildMQClientId())
        .has("CR_SUCCESS");
    Mqadmin.run(
            "queryMsgByUniqueKey",
            "-t",
            topic,
            "-i",
            sent.getMsgId(),
            "-g",
            stage.group,
            "-d",
            consumer.buildMQClientId())
        .has("CR_SUCCESS");
    inbox.expect(List.of("m", "m", "m"));
  }

  private static void sendAndFind(Stage stage) throws Exception {
    String topic = stage.topic();
    String set = stage.cluster.masters.lastKey();
    String id =
        Mqadmin.run(
                "sendMessage",
                "-t",
                topic,
                "-p",
                "hello",
                "-k",
                "order-1",
                "-c",
                "paid",
                "-b",
                set,
                "-i",
                1)
            .row(set, 1, "SEND_OK")
            .get(3);
    var stored = stage.read(topic, 1).get(0);
    equal(
        "the message",
        List.of(stored.getMsgId(), body(stored), stored.getTags()),
        List.of(id, "hello", "paid"));
    eventually(() -> Mqadmin.run("queryMsgByKey", "-t", topic, "-k", "order-1").row(id, 1, 0));
  }

  private static void trace(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var producer = stage.start(new DefaultMQProducer(stage.name("producers"), true, null));
    String id = producer.send(message(topic, "m")).getMsgId();
    stage.listen(stage.prepare(new DefaultMQPushConsumer(stage.group, true, null), topic)).take(1);
    eventually(
        () -> {
          var trace = Mqadmin.run("queryMsgTraceById", "-i", id);
          that(
              trace.row("Pub", producer.getProducerGroup()).contains("success"),
              "the send is traced as a success");
          that(trace.row("Sub").contains("success"), "the consumption is traced as a success");
        });
  }

  private static void print(Stage stage) throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    for (String tag : List.of("new", "paid", "sent")) {
      stage.producer().send(message(topic, tag, "is-" + tag));
    }
    stage.read(topic, 3);
    Mqadmin.run("printMsg", "-t", topic)
        .has("minOffset=0, maxOffset=3", "BODY: is-new", "BODY: is-paid", "BODY: is-sent");
    Mqadmin.run("printMsg", "-t", topic, "-s", "paid")
        .has("BODY: is-paid")
        .lacks("is-new")
        .lacks("is-sent");
    Mqadmin.run(
            "consumeMessage", "-t", topic, "-b", queue.getBrokerName(), "-i", 0, "-o", 1, "-c", 1)
        .has("BODY: is-paid")
        .lacks("is-new");
  }
}
