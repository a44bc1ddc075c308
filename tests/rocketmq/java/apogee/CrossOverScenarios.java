package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.numbered;

import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;

/** Messages and groups that pass between RocketMQ's client and ApogeeMQ's SDK. */
final class CrossOverScenarios {
  private static final String NOTE = "\"quoted\" \\ a=b";
  private static final String LONG = "an order line; ".repeat(2000);

  private CrossOverScenarios() {}

  static void fill(Suite suite) {
    suite.add("cross-over/to-the-sdk", stage -> toSdk(stage, CompressionType.ZLIB, "短"));
    for (var codec : CompressionType.values()) {
      String name = codec.name().toLowerCase(Locale.ROOT);
      suite.add("cross-over/to-the-sdk-" + name, stage -> toSdk(stage, codec, LONG));
    }
    suite.add("cross-over/to-the-sdk-batch", CrossOverScenarios::batchToSdk);
    suite.add("cross-over/from-the-sdk", stage -> fromSdk(stage, "短"));
    suite.add("cross-over/from-the-sdk-empty", stage -> fromSdk(stage, ""));
    for (String codec : List.of("lz4", "zstd")) {
      suite.add(
          "cross-over/from-the-sdk-" + codec, stage -> fromSdk(stage, LONG, "--compress", codec));
    }
    suite.add("cross-over/group-changes-client", CrossOverScenarios::groupChangesClient);
    suite.add("cross-over/request-to-the-sdk", CrossOverScenarios::requestToSdk);
    suite.add("cross-over/request-from-the-sdk", CrossOverScenarios::requestFromSdk);
  }

  private static void requestToSdk(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("hello", 4));
    stage.cluster.awaitProducer(stage.producer(), stage.cluster.queues(topic));
    var responder =
        new FutureTask<>(
            () -> Cli.of(stage).lines("reply", topic, "pong", "-g", stage.group, "--count", 8));
    new Thread(responder).start();
    for (String text : numbered("ping", 4)) {
      var reply = stage.producer().request(Messages.message(topic, text), Cluster.TIMEOUT_MS);
      equal("the reply", body(reply), "pong");
    }
    responder.get();
  }

  private static void requestFromSdk(Stage stage) throws Exception {
    String topic = RequestScenarios.serve(stage);
    for (String text : numbered("ping", 4)) {
      var reply = Cli.of(stage).one("request", topic, text);
      equal("the reply", reply.text("body"), text.toUpperCase(Locale.ROOT));
    }
  }

  private static void toSdk(Stage stage, CompressionType codec, String text) throws Exception {
    String topic = stage.topic();
    var order = new Message(topic, "已付", "k1 订单-2", text.getBytes(UTF_8));
    order.putUserProperty("note", NOTE);
    order.putUserProperty("地区", "north");
    var sent = stage.start(Version.compressing(stage.name("producers"), codec)).send(order);
    var cli = Cli.of(stage);
    var views =
        List.of(
            cli.one("consume", topic, "-g", stage.group, "--tag", "已付", "--count", 1),
            cli.one("message", "get", topic, sent.getMsgId()),
            cli.one("message", "query", topic, "--key", "订单-2"));
    var queue = sent.getMessageQueue();
    for (var got : views) {
      equal(
          "the id, the tag and the place",
          got.texts("message_id", "tag", "broker", "queue", "offset"),
          List.of(sent.getMsgId(), "已付", queue.getBrokerName(), "" + queue.getQueueId(), "0"));
      equal("the keys", got.get("keys").value(), List.of("k1", "订单-2"));
      equal("the properties", got.get("properties").texts("note", "地区"), List.of(NOTE, "north"));
      that(got.text("body").equals(text), "the body is unchanged");
    }
  }

  private static void batchToSdk(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    byte[] bytes = {0, 1, 2, -1, -2};
    var batch = List.of(new Message(topic, "a", "k1", bytes), new Message(topic, "b", "k2", bytes));
    var ids = stage.producer().send(batch).getMsgId().split(",");
    var got = Cli.of(stage).lines("consume", topic, "-g", stage.group, "--count", 2);
    for (int index = 0; index < 2; index++) {
      equal(
          "the id, the tag and the body",
          got.get(index).texts("message_id", "tag", "body_base64"),
          List.of(
              ids[index], batch.get(index).getTags(), Base64.getEncoder().encodeToString(bytes)));
    }
  }

  @SuppressWarnings("deprecation")
  private static void fromSdk(Stage stage, String text, String... flags) throws Exception {
    String topic = stage.topic();
    var words = new ArrayList<Object>(List.of("send", topic, text, "--tag", "已付"));
    words.addAll(List.of("--key", "k1", "--key", "订单-2", "--order-key", "customer-7"));
    words.addAll(List.of("--property", "note=" + NOTE, "--property", "amount=30"));
    words.addAll(List.of(flags));
    String id = Cli.of(stage).one(words.toArray()).text("message_id");

    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, MessageSelector.bySql("TAGS = '已付' AND amount > 20"));
    var views = new ArrayList<>(stage.listen(consumer, Inbox.failing(1)).take(2));
    views.addAll(
        await(() -> stage.producer().queryMessage(topic, "订单-2", 32, 0, Long.MAX_VALUE))
            .getMessageList());
    equal("the delivery, the retry and the look-up", views.size(), 3);
    for (var got : views) {
      equal(
          "the id, the topic, the tag and the keys",
          List.of(got.getMsgId(), got.getTopic(), got.getTags(), got.getKeys()),
          List.of(id, topic, "已付", "k1 订单-2"));
      equal("the property", got.getUserProperty("note"), NOTE);
      equal("the order key", got.getProperty("__SHARDINGKEY"), "customer-7");
      that(body(got).equals(text), "the body is unchanged; it has " + got.getBody().length);
    }
  }

  /** A service that is rewritten keeps its group, and goes on where it was. So does a way back. */
  private static void groupChangesClient(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("first", 8));
    var first = stage.consumer(topic);
    stage.listen(first).expect(numbered("first", 8));
    stage.awaitCommitted(first, topic);
    first.shutdown();

    stage.send(topic, numbered("second", 8));
    var got = Cli.of(stage).lines("consume", topic, "-g", stage.group, "--count", 8);
    equal(
        "what the SDK gets",
        got.stream().map(each -> each.text("body")).sorted().toList(),
        numbered("second", 8));

    stage.send(topic, numbered("third", 8));
    var third = stage.consumer(topic);
    var inbox = stage.listen(third);
    stage.awaitCommitted(third, topic);
    eventually(() -> equal("what comes after that", bodies(inbox.all()), numbered("third", 8)));
  }
}
