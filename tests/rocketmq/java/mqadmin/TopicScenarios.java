package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.numbered;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.route.QueueData;

/** The commands about topics. */
final class TopicScenarios {
  private TopicScenarios() {}

  static void fill(Suite suite) {
    suite.add("updateTopic-topicRoute", TopicScenarios::update);
    suite.add("updateTopic-on-one-broker", TopicScenarios::onOneBroker);
    suite.add("updateTopic-ordered", TopicScenarios::ordered);
    suite.add("updateTopic-system-name", TopicScenarios::systemName);
    suite.add("updateTopicPerm", TopicScenarios::permission);
    suite.add("deleteTopic", TopicScenarios::delete);
    suite.add("topicStatus-topicClusterList", TopicScenarios::status);
    suite.add("topicList", TopicScenarios::list);
  }

  private static void update(Stage stage) throws Exception {
    String topic = stage.name("topic");
    for (int queues : List.of(3, 5)) {
      Mqadmin.run("updateTopic", "-c", stage.cluster.name, "-t", topic, "-r", queues, "-w", queues)
          .has("success");
      eventually(() -> equal("the queues", stage.cluster.queues(topic).size(), 2 * queues));
      var route = Mqadmin.run("topicRoute", "-t", topic, "-l");
      stage.cluster.masters.forEach(
          (set, address) ->
              route.row(stage.cluster.name, set, "{0=" + address + "}", queues, queues, 6));
    }
  }

  private static void onOneBroker(Stage stage) throws Exception {
    String topic = stage.name("topic");
    var broker = stage.cluster.masters.lastEntry();
    Mqadmin.run("updateTopic", "-b", broker.getValue(), "-t", topic, "-a", "+message.type=FIFO")
        .has("success");
    eventually(
        () ->
            equal(
                "the sets of the queues",
                stage.cluster.queues(topic).stream().map(MessageQueue::getBrokerName).toList(),
                Collections.nCopies(8, broker.getKey())));
    equal(
        "the attributes",
        stage
            .cluster
            .api
            .getTopicConfig(broker.getValue(), topic, Cluster.TIMEOUT_MS)
            .getAttributes(),
        Map.of("message.type", "FIFO"));
  }

  private static void ordered(Stage stage) throws Exception {
    String topic = stage.name("topic");
    Mqadmin.run("updateTopic", "-c", stage.cluster.name, "-t", topic, "-r", 2, "-w", 2, "-o", true)
        .has("isOrder=true");
    eventually(() -> equal("the queues", stage.cluster.queues(topic).size(), 4));
    String listed =
        stage.cluster.api.getKVConfigValue("ORDER_TOPIC_CONFIG", topic, Cluster.TIMEOUT_MS);
    equal(
        "the order setting",
        Set.of(listed.split(";")),
        stage.cluster.masters.keySet().stream().map(set -> set + ":2").collect(Collectors.toSet()));
  }

  private static void systemName(Stage stage) {
    Mqadmin.attempt("updateTopic", "-c", stage.cluster.name, "-t", "SCHEDULE_TOPIC_XXXX")
        .has("CODE: 29")
        .lacks("success");
  }

  private static void permission(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, List.of("m"));
    for (int permission : List.of(4, 6)) {
      Mqadmin.run("updateTopicPerm", "-c", stage.cluster.name, "-t", topic, "-p", permission)
          .has("to " + permission);
      eventually(
          () ->
              equal(
                  "the permissions in the route",
                  stage
                      .cluster
                      .api
                      .getTopicRouteInfoFromNameServer(topic, Cluster.TIMEOUT_MS)
                      .getQueueDatas()
                      .stream()
                      .map(QueueData::getPerm)
                      .toList(),
                  List.of(permission, permission)));
      stage.read(topic, 1);
    }
  }

  private static void delete(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 4));
    stage.read(topic, 4);
    // A registration that RocketMQ's broker has under way can bring the route back.
    eventually(
        () -> {
          Mqadmin.run("deleteTopic", "-c", stage.cluster.name, "-t", topic)
              .has("from NameServer success");
          Mqadmin.attempt("topicRoute", "-t", topic).has("CODE: 17");
        });
    equal("the messages of a new topic with that name", stage.cluster.size(stage.topic()), 0);
  }

  private static void status(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 3));
    var stored = stage.read(topic, 3);
    var status = Mqadmin.run("topicStatus", "-t", topic);
    for (var each : stored) {
      String[] time = UtilAll.timeMillisToHumanString2(each.getStoreTimestamp()).split(" ");
      status.row(each.getBrokerName(), each.getQueueId(), 0, 1, time[0], time[1]);
    }
    equal(
        "the cells of an empty queue",
        status.row(stage.cluster.masters.lastKey(), 1, 0, 0).size(),
        4);
    Mqadmin.run("topicClusterList", "-t", topic).row(stage.cluster.name);
  }

  private static void list(Stage stage) throws Exception {
    String topic = Backlog.make(stage).topic();
    var names = Mqadmin.run("topicList");
    names.row(topic);
    names.row("%RETRY%" + stage.group);
    Mqadmin.run("topicList", "-c").row(stage.cluster.name, topic, stage.group);
  }
}
