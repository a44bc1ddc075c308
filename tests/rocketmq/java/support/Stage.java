package scenarios;

import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;

import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** One scenario's own topics, groups and clients. The clients are shut down when it ends. */
@SuppressWarnings("deprecation") // Applications still use the pull consumer and the offset store.
final class Stage implements AutoCloseable {
  // Lets a scenario run again on servers that have kept its earlier topics.
  private static final String RUN = Long.toString(System.currentTimeMillis(), 36);

  private static final AtomicInteger STAGES = new AtomicInteger();

  final Cluster cluster;
  final long start = System.currentTimeMillis();

  /** The consumer group that the scenario uses unless it needs several. */
  final String group;

  /** What its clients pass their requests through, or null. */
  final RPCHook hook;

  private final String prefix;
  private final AtomicInteger clients = new AtomicInteger();
  private final Deque<Runnable> endings = new ConcurrentLinkedDeque<>();
  private DefaultMQProducer producer;
  private DefaultMQPullConsumer reader;
  private boolean shortPeriods = true;

  Stage(String scenario, Cluster cluster, RPCHook hook) {
    this.cluster = cluster;
    this.hook = hook;
    // mqadmin cuts a name at 64 characters.
    String words = scenario.replace('/', '-');
    prefix =
        words.substring(0, Math.min(words.length(), 32)) + "-" + RUN + STAGES.incrementAndGet();
    group = name("group");
  }

  /** Another stage on the same cluster, for the clients of another user. */
  Stage as(RPCHook signer) {
    var stage = new Stage("user", cluster, signer);
    atEnd(stage::close);
    return stage;
  }

  /** Leaves clients to poll routes and send heartbeats every 30 s, as they do in production. */
  Stage withDefaultPeriods() {
    shortPeriods = false;
    return this;
  }

  /** A name for a topic or a group that no other scenario has. */
  String name(String role) {
    return prefix + "-" + role;
  }

  /** Creates a topic with two queues on each set. */
  String topic() throws Exception {
    return create(name("topic"), cluster.masters.keySet(), 2).get(0).getTopic();
  }

  /** Creates a topic with a single queue. */
  MessageQueue queue() throws Exception {
    return create(name("queue"), Set.of(cluster.masters.lastKey()), 1).get(0);
  }

  List<MessageQueue> create(String topic, Set<String> sets, int queuesOnEach) throws Exception {
    for (String set : sets) {
      cluster.createTopic(set, topic, queuesOnEach);
    }
    return await(
        () -> {
          var queues = cluster.queues(topic);
          equal("the queues in the route of " + topic, queues.size(), sets.size() * queuesOnEach);
          return queues;
        });
  }

  /** Gives the client connections of its own, as if it were another process, and short periods. */
  <T extends ClientConfig> T configure(T client) {
    client.setNamesrvAddr(cluster.nameservers);
    client.setUseTLS(client.isUseTLS() || cluster.tls);
    client.setInstanceName(name("client" + clients.incrementAndGet()));
    if (shortPeriods) {
      client.setPollNameServerInterval(1000);
      client.setHeartbeatBrokerInterval(1000);
      client.setPersistConsumerOffsetInterval(500);
    }
    client.setMqClientApiTimeout(Cluster.TIMEOUT_MS);
    return client;
  }

  <T extends DefaultMQProducer> T start(T unstarted) throws Exception {
    configure(unstarted).setSendMsgTimeout(Cluster.TIMEOUT_MS);
    atEnd(unstarted::shutdown);
    unstarted.start();
    return unstarted;
  }

  /** A started producer with the default settings; the same one on each call. */
  DefaultMQProducer producer() throws Exception {
    if (producer == null) {
      producer = start(new DefaultMQProducer(name("producers"), hook));
    }
    return producer;
  }

  /** Sends the texts to the topic's queues in turn. */
  List<SendResult> send(String topic, List<String> texts) throws Exception {
    return Messages.spread(producer(), cluster.queues(topic), texts);
  }

  /** An unstarted member of {@link #group} that takes all of a topic. */
  DefaultMQPushConsumer consumer(String topic) throws Exception {
    return prepare(
        new DefaultMQPushConsumer(group, hook, new AllocateMessageQueueAveragely()), topic);
  }

  DefaultMQPushConsumer prepare(DefaultMQPushConsumer consumer, String topic) throws Exception {
    configure(consumer).setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setConsumeThreadMin(2);
    consumer.setConsumeThreadMax(2);
    consumer.subscribe(topic, "*");
    atEnd(consumer::shutdown);
    return consumer;
  }

  Inbox listen(DefaultMQPushConsumer consumer) throws Exception {
    return listen(consumer, new Inbox());
  }

  Inbox listen(DefaultMQPushConsumer consumer, Inbox inbox) throws Exception {
    consumer.registerMessageListener(inbox);
    consumer.start();
    return inbox;
  }

  /**
   * Waits until the brokers hold the end of each queue that has messages as the offset of the
   * consumer's group.
   */
  void awaitCommitted(DefaultMQPushConsumer consumer, String topic) throws Exception {
    for (var queue : cluster.queues(topic)) {
      if (cluster.end(queue) == 0) {
        continue;
      }
      eventually(
          () -> {
            // Left to itself, a client makes its first commit only after 10 s.
            consumer.getOffsetStore().persist(queue);
            equal(
                "the offset of " + queue,
                cluster.committed(consumer.getConsumerGroup(), queue),
                cluster.end(queue));
          });
    }
  }

  /** A started pull consumer in a group of its own; the same one on each call. */
  DefaultMQPullConsumer reader() throws Exception {
    if (reader == null) {
      reader = configure(new DefaultMQPullConsumer(name("readers"), hook));
      atEnd(reader::shutdown);
      reader.start();
    }
    return reader;
  }

  /** Waits until the topic has exactly so many messages, and returns them queue by queue. */
  List<MessageExt> read(String topic, int count) throws Exception {
    eventually(
        () ->
            that(
                cluster.size(topic) >= count,
                topic + " gets " + count + " messages, not " + cluster.size(topic)));
    var messages = new ArrayList<MessageExt>();
    for (var queue : cluster.queues(topic)) {
      long end = cluster.end(queue);
      for (long offset = 0; offset < end; ) {
        var result = reader().pull(queue, "*", offset, 32);
        equal("a pull of " + queue + " at " + offset, result.getPullStatus(), PullStatus.FOUND);
        messages.addAll(result.getMsgFoundList());
        offset = result.getNextBeginOffset();
      }
    }
    equal("the number of messages in " + topic, messages.size(), count);
    return messages;
  }

  void atEnd(Runnable ending) {
    endings.push(ending);
  }

  @Override
  public void close() {
    endings.forEach(Runnable::run);
  }
}
