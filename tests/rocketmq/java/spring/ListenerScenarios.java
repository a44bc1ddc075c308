package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.body;

import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.messaging.support.MessageBuilder;
import scenarios.Application.Order;

/** Annotated listeners. */
final class ListenerScenarios {
  private ListenerScenarios() {}

  static void fill(Suite suite) {
    suite.add("listener/retry", ListenerScenarios::retry);
    suite.add("listener/orderly", ListenerScenarios::orderly);
    suite.add("listener/tags", stage -> filtered(stage, ByTag.class, "large=900"));
    suite.add("listener/sql", stage -> filtered(stage, BySql.class, "large=900"));
    suite.add(
        "listener/broadcasting", stage -> filtered(stage, Broadcast.class, "large=900", "small=5"));
    suite.add("listener/reply", ListenerScenarios::reply);
    suite.add("access/keys", ListenerScenarios::accessKeys).only(Server.APOGEE);
  }

  /** Gives a listener's consumer short periods, and the start of a topic that may be new. */
  public abstract static class Listener implements RocketMQPushConsumerLifecycleListener {
    final List<String> received = new CopyOnWriteArrayList<>();

    @Override
    public void prepareStart(DefaultMQPushConsumer consumer) {
      consumer.setInstanceName(consumer.getConsumerGroup());
      consumer.setPollNameServerInterval(1000);
      consumer.setHeartbeatBrokerInterval(1000);
      consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    }
  }

  /** Notes each order. */
  public abstract static class Orders extends Listener implements RocketMQListener<Order> {
    @Override
    public void onMessage(Order order) {
      received.add(order.toString());
    }
  }

  @RocketMQMessageListener(
      topic = "${topic}",
      consumerGroup = "${group}",
      selectorExpression = "large")
  public static final class ByTag extends Orders {}

  @RocketMQMessageListener(
      topic = "${topic}",
      consumerGroup = "${group}",
      selectorType = SelectorType.SQL92,
      selectorExpression = "cents > 100")
  public static final class BySql extends Orders {}

  @RocketMQMessageListener(
      topic = "${topic}",
      consumerGroup = "${group}",
      messageModel = MessageModel.BROADCASTING)
  public static final class Broadcast extends Orders {}

  @RocketMQMessageListener(
      topic = "${topic}",
      consumerGroup = "${group}",
      consumeMode = ConsumeMode.ORDERLY)
  public static final class Orderly extends Orders {}

  @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", maxReconsumeTimes = 1)
  public static final class Failing extends Listener implements RocketMQListener<MessageExt> {
    @Override
    public void onMessage(MessageExt failed) {
      received.add(body(failed) + " " + failed.getReconsumeTimes());
      throw new IllegalStateException("it always fails");
    }
  }

  @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}")
  public static final class Replying extends Listener
      implements RocketMQReplyListener<String, String> {
    @Override
    public String onMessage(String request) {
      received.add(request);
      return request.toUpperCase(Locale.ROOT);
    }
  }

  private static void expect(Application application, List<String> texts) throws Exception {
    var received = application.context().getBean(Listener.class).received;
    eventually(
        () -> that(received.size() >= texts.size(), texts + " arrive, not only " + received));
    equal("what the listener got", received, texts);
  }

  private static void filtered(Stage stage, Class<?> listener, String... expected)
      throws Exception {
    String topic = stage.queue().getTopic();
    var application = Application.start(stage, topic, listener);
    for (var order : List.of(Order.of("small", 5), Order.of("large", 900))) {
      application
          .template()
          .syncSend(
              topic + ":" + order.id,
              MessageBuilder.withPayload(order).setHeader("cents", order.cents).build());
    }
    var received = application.context().getBean(Listener.class).received;
    eventually(
        () ->
            equal("what the listener got", received.stream().sorted().toList(), List.of(expected)));
  }

  private static void orderly(Stage stage) throws Exception {
    String topic = stage.topic();
    var application = Application.start(stage, topic, Orderly.class);
    var orders = IntStream.range(0, 20).mapToObj(step -> Order.of("order-1", step)).toList();
    orders.forEach(order -> application.template().syncSendOrderly(topic, order, order.id));
    expect(application, orders.stream().map(Order::toString).toList());
  }

  private static void retry(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var application = Application.start(stage, topic, Failing.class);
    application.template().syncSend(topic, "poison");
    equal("the dead letter", body(stage.read("%DLQ%" + stage.group, 1).get(0)), "poison");
    expect(application, List.of("poison 0", "poison 1"));
  }

  /** The request is asynchronous because this client version fails every synchronous one. */
  private static void reply(Stage stage) throws Exception {
    String topic = stage.topic();
    var template = Application.start(stage, topic, Replying.class).template();
    var outcome = new CompletableFuture<String>();
    // A reply may go to any broker, which must have had a heartbeat from the requester.
    var instance =
        MQClientManager.getInstance().getOrCreateMQClientInstance(template.getProducer());
    instance.updateTopicRouteInfoFromNameServer(topic);
    instance.sendHeartbeatToAllBrokerWithLock();
    stage.cluster.awaitProducer(template.getProducer(), stage.cluster.queues(topic));
    template.sendAndReceive(
        topic,
        "ping",
        new RocketMQLocalRequestCallback<String>() {
          @Override
          public void onSuccess(String reply) {
            outcome.complete(reply);
          }

          @Override
          public void onException(Throwable problem) {
            outcome.completeExceptionally(problem);
          }
        },
        Cluster.TIMEOUT_MS);
    equal("the reply", outcome.get(1, TimeUnit.MINUTES), "PING");
  }

  private static void accessKeys(Stage owner) throws Exception {
    var users = Users.start(owner);
    var stage = users.stage();
    String topic = stage.queue().getTopic();
    users.create("shop", "--publish", topic, "--consume", topic, "--group", stage.group);
    var keys = new HashMap<String, String>();
    for (String role : List.of("producer", "consumer")) {
      keys.put("rocketmq." + role + ".access-key", "shop");
      keys.put("rocketmq." + role + ".secret-key", Users.secret("shop"));
    }
    var application = Application.start(stage, topic, keys, Orderly.class);
    application.template().syncSend(topic, Order.of("signed", 1));
    expect(application, List.of("signed=1"));
  }
}
