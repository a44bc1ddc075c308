package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.body;

import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.common.message.Message;

/** Message traces, which clients send to a system topic. */
final class TraceScenarios {
  private TraceScenarios() {}

  static void fill(Suite suite) {
    suite.add("trace/send-and-consume", TraceScenarios::sendAndConsume);
  }

  @SuppressWarnings("deprecation")
  private static void sendAndConsume(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    String key = stage.name("key");
    var producer = stage.start(new DefaultMQProducer(stage.name("producers"), true, null));
    String id = producer.send(new Message(topic, "paid", key, "m".getBytes(UTF_8))).getMsgId();
    stage.listen(stage.prepare(new DefaultMQPushConsumer(stage.group, true, null), topic)).take(1);

    for (String lookUp : List.of(id, key)) {
      eventually(
          () -> {
            var steps = new TreeSet<String>();
            for (var trace :
                producer
                    .queryMessage("RMQ_SYS_TRACE_TOPIC", lookUp, 32, 0, Long.MAX_VALUE)
                    .getMessageList()) {
              TraceDataEncoder.decoderFromTraceDataString(body(trace)).stream()
                  .filter(step -> step.getTraceBeans().get(0).getMsgId().equals(id))
                  .forEach(step -> steps.add(step.getTraceType().name()));
            }
            equal(
                "the steps traced under " + lookUp, steps, Set.of("Pub", "SubBefore", "SubAfter"));
          });
    }
  }
}
