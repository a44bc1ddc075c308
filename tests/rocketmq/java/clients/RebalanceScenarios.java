package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.numbered;

import io.netty.channel.ChannelHandlerContext;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.remoting.RemotingClient;
import org.apache.rocketmq.remoting.netty.NettyRequestProcessor;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Members that come and go. */
@SuppressWarnings(
    "deprecation") // A push consumer shows its queues only through its implementation.
final class RebalanceScenarios {
  private static final int MEMBERS_CHANGED = 40;

  private RebalanceScenarios() {}

  static void fill(Suite suite) {
    suite.add("rebalance/join-and-leave", RebalanceScenarios::joinAndLeave);
    suite.add("rebalance/notices", RebalanceScenarios::notices);
    suite.add("rebalance/topic-grows", RebalanceScenarios::topicGrows);
  }

  private static void awaitShare(DefaultMQPushConsumer consumer, String topic, int count)
      throws Exception {
    var queues =
        consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet();
    eventually(
        () ->
            equal(
                "the member's share of the queues",
                queues.stream().filter(queue -> queue.getTopic().equals(topic)).count(),
                count));
  }

  private static List<String> startingWith(String prefix, Inbox... inboxes) {
    return Stream.of(inboxes)
        .flatMap(inbox -> bodies(inbox.all()).stream())
        .filter(text -> text.startsWith(prefix))
        .sorted()
        .toList();
  }

  private static void joinAndLeave(Stage stage) throws Exception {
    String topic = stage.topic();
    var stayer = stage.consumer(topic);
    var stayed = stage.listen(stayer);
    stage.send(topic, numbered("alone", 8));
    stayed.expect(numbered("alone", 8));
    stage.awaitCommitted(stayer, topic);

    var visitor = stage.consumer(topic);
    var visited = stage.listen(visitor);
    stage.cluster.awaitMember(stage.group, visitor.buildMQClientId(), stage.cluster.queues(topic));
    awaitShare(stayer, topic, 2);
    awaitShare(visitor, topic, 2);
    stage.send(topic, numbered("shared", 8));
    eventually(
        () ->
            equal(
                "the shared bodies",
                startingWith("shared", stayed, visited),
                numbered("shared", 8)));
    equal("the messages of the new member", visited.all().size(), 4);

    visitor.shutdown();
    awaitShare(stayer, topic, 4);
    stage.send(topic, numbered("again", 8));
    eventually(
        () ->
            equal("the bodies after it left", startingWith("again", stayed), numbered("again", 8)));
  }

  private static void notices(Stage stage) throws Exception {
    var queue = stage.queue();
    var watcher = stage.consumer(queue.getTopic());
    stage.listen(watcher);
    stage.cluster.awaitMember(stage.group, watcher.buildMQClientId(), List.of(queue));
    // The members that the broker lists at each notice. A late notice of its own joining may be
    // first.
    var lists = new CopyOnWriteArrayList<Set<String>>();
    var executor = Executors.newSingleThreadExecutor();
    stage.atEnd(executor::shutdown);
    remoting(watcher)
        .registerProcessor(
            MEMBERS_CHANGED,
            new NettyRequestProcessor() {
              @Override
              public RemotingCommand processRequest(
                  ChannelHandlerContext context, RemotingCommand notice) throws Exception {
                String group = notice.getExtFields().get("consumerGroup");
                lists.add(
                    Set.copyOf(
                        stage.cluster.api.getConsumerIdListByGroup(
                            stage.cluster.master(queue), group, Cluster.TIMEOUT_MS)));
                return null;
              }

              @Override
              public boolean rejectRequest() {
                return false;
              }
            },
            executor);

    for (boolean unregisters : List.of(true, false)) {
      var visitor = stage.consumer(queue.getTopic());
      stage.listen(visitor);
      var both = Set.of(watcher.buildMQClientId(), visitor.buildMQClientId());
      eventually(() -> that(lists.contains(both), "a notice follows a member's joining"));
      lists.clear();
      if (unregisters) {
        visitor.shutdown();
      } else {
        crash(visitor);
      }
      eventually(
          () ->
              that(
                  lists.contains(Set.of(watcher.buildMQClientId())),
                  "a notice follows a member's " + (unregisters ? "leaving" : "crash")));
    }
  }

  private static RemotingClient remoting(DefaultMQPushConsumer consumer) {
    return consumer
        .getDefaultMQPushConsumerImpl()
        .getmQClientFactory()
        .getMQClientAPIImpl()
        .getRemotingClient();
  }

  /** Closes its connections without a word. */
  private static void crash(DefaultMQPushConsumer consumer) {
    remoting(consumer).shutdown();
  }

  private static void topicGrows(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var consumer = stage.consumer(topic);
    var inbox = stage.listen(consumer);
    awaitShare(consumer, topic, 1);
    stage.create(topic, stage.cluster.masters.keySet(), 3);
    awaitShare(consumer, topic, 6);
    stage.send(topic, numbered("m", 6));
    inbox.expectAtLeastOnce(numbered("m", 6));
  }
}
