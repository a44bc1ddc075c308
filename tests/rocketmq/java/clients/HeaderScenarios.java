package scenarios;

import static scenarios.Check.equal;
import static scenarios.Messages.body;
import static scenarios.Messages.message;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** The binary header encoding, since every other scenario uses JSON, and unknown requests. */
final class HeaderScenarios {
  private static final RPCHook BINARY =
      new BeforeRequest(request -> request.setSerializeTypeCurrentRPC(SerializeType.ROCKETMQ));

  private HeaderScenarios() {}

  static void fill(Suite suite) {
    suite.add("header/binary", HeaderScenarios::binary);
    suite.add("header/unknown-request", HeaderScenarios::unknownRequest);
  }

  private static void binary(Stage stage) throws Exception {
    String topic = stage.topic();
    var producer = stage.start(new DefaultMQProducer(stage.name("producers"), BINARY));
    var single = message(topic, "已付", "single");
    single.putUserProperty("note", "\"quoted\" \\ 备注");
    producer.send(single);
    producer.send(List.of(message(topic, "batch")));
    var consumer =
        stage.prepare(
            new DefaultMQPushConsumer(stage.group, BINARY, new AllocateMessageQueueAveragely()),
            topic);
    var inbox = stage.listen(consumer, Inbox.failing(1));
    inbox.expect(List.of("batch", "batch", "single", "single"));
    var delivered =
        inbox.all().stream().filter(each -> body(each).equals("single")).findFirst().orElseThrow();
    equal("the tag", delivered.getTags(), "已付");
    equal("the property", delivered.getUserProperty("note"), single.getUserProperty("note"));
    stage.awaitCommitted(consumer, topic);
  }

  private static void unknownRequest(Stage stage) throws Exception {
    // No address means the nameserver.
    equal("the nameserver's code", stage.cluster.call(null, 29_999, Map.of()).getCode(), 3);
    equal(
        "a broker's code",
        stage
            .cluster
            .call(stage.cluster.masters.firstEntry().getValue(), 29_999, Map.of())
            .getCode(),
        3);
  }
}
