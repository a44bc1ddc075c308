package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.equal;
import static scenarios.Check.fails;
import static scenarios.Check.near;
import static scenarios.Messages.body;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Request and reply. */
final class RequestScenarios {
  private RequestScenarios() {}

  static void fill(Suite suite) {
    suite.add("request/sync", RequestScenarios::sync);
    suite.add("request/async", RequestScenarios::async);
    suite.add("request/requester-gone", RequestScenarios::requesterGone);
  }

  /** Starts a consumer that answers each request with its body in upper case. */
  static String serve(Stage stage) throws Exception {
    String topic = stage.topic();
    var replier = stage.start(new DefaultMQProducer(stage.name("repliers")));
    var inbox =
        stage.listen(
            stage.consumer(topic),
            new Inbox(
                (messages, context) -> {
                  var request = messages.get(0);
                  try {
                    if (request.getProperty("REPLY_TO_CLIENT") != null) {
                      replier.send(
                          MessageUtil.createReplyMessage(
                              request, body(request).toUpperCase(Locale.ROOT).getBytes(UTF_8)));
                    }
                  } catch (Exception problem) {
                    problem.printStackTrace();
                  }
                  return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                }));
    // A reply may go to any broker, which must have had a heartbeat from the requester.
    stage.send(topic, numbered("hello", 4));
    stage.cluster.awaitProducer(stage.producer(), stage.cluster.queues(topic));
    inbox.take(4);
    return topic;
  }

  private static void sync(Stage stage) throws Exception {
    String topic = serve(stage);
    for (String text : numbered("ping", 4)) {
      var request = message(topic, text);
      var reply = stage.producer().request(request, Cluster.TIMEOUT_MS);
      equal("the reply", body(reply), text.toUpperCase(Locale.ROOT));
      equal("its topic", reply.getTopic(), stage.cluster.name + "_REPLY_TOPIC");
      equal(
          "its correlation id",
          reply.getProperty("CORRELATION_ID"),
          request.getProperty("CORRELATION_ID"));
      near("its push time", Long.parseLong(reply.getProperty("PUSH_REPLY_TIME")), stage.start);
    }
  }

  private static void async(Stage stage) throws Exception {
    String topic = serve(stage);
    var outcome = new CompletableFuture<Message>();
    stage
        .producer()
        .request(
            message(topic, "ping"),
            new RequestCallback() {
              @Override
              public void onSuccess(Message reply) {
                // Client 5 also calls this, with nothing, when the request has been stored.
                if (reply != null) {
                  outcome.complete(reply);
                }
              }

              @Override
              public void onException(Throwable problem) {
                outcome.completeExceptionally(problem);
              }
            },
            Cluster.TIMEOUT_MS);
    equal("the reply", body(outcome.get(1, TimeUnit.MINUTES)), "PING");
  }

  private static void requesterGone(Stage stage) throws Exception {
    var request = message(stage.name("topic"), "ping");
    Map.of(
            "CLUSTER",
            stage.cluster.name,
            "REPLY_TO_CLIENT",
            "127.0.0.1@gone",
            "CORRELATION_ID",
            "1",
            "TTL",
            "3000")
        .forEach((name, value) -> MessageAccessor.putProperty(request, name, value));
    var reply = MessageUtil.createReplyMessage(request, "pong".getBytes(UTF_8));
    var refusal =
        fails("a reply to nobody", MQBrokerException.class, () -> stage.producer().send(reply));
    equal("its code", refusal.getResponseCode(), 1);
  }
}
