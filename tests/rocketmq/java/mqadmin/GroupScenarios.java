package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;

/** The commands about a group's settings. */
@SuppressWarnings("deprecation") // A pull consumer shows a refusal directly.
final class GroupScenarios {
  private GroupScenarios() {}

  static void fill(Suite suite) {
    suite.add("updateSubGroup-getConsumerConfig", GroupScenarios::update);
    suite.add("updateSubGroup-disables", GroupScenarios::disable);
    suite.add("deleteSubGroup", GroupScenarios::delete);
    suite.add("setConsumeMode", GroupScenarios::consumeMode);
  }

  private static void update(Stage stage) {
    for (int retries : List.of(3, 5)) {
      Mqadmin.run("updateSubGroup", "-c", stage.cluster.name, "-g", stage.group, "-r", retries)
          .has("success");
      var config = Mqadmin.run("getConsumerConfig", "-g", stage.group);
      stage.cluster.masters.keySet().forEach(set -> config.has(stage.cluster.name + ":" + set));
      Map.of(
              "groupName",
              stage.group,
              "retryMaxTimes",
              retries,
              "consumeEnable",
              true,
              "retryQueueNums",
              1)
          .forEach((key, value) -> config.row(key, "=", value));
    }
  }

  private static void disable(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), List.of("m"));
    var reader = stage.reader();
    Mqadmin.run(
        "updateSubGroup", "-c", stage.cluster.name, "-g", reader.getConsumerGroup(), "-s", false);
    eventually(
        () ->
            equal(
                "the code",
                fails("a pull", MQBrokerException.class, () -> reader.pull(queue, "*", 0, 1))
                    .getResponseCode(),
                16));
    Mqadmin.run(
        "updateSubGroup", "-c", stage.cluster.name, "-g", reader.getConsumerGroup(), "-s", true);
    eventually(
        () ->
            equal(
                "a pull afterwards",
                reader.pull(queue, "*", 0, 1).getPullStatus(),
                PullStatus.FOUND));
  }

  private static void delete(Stage stage) throws Exception {
    var backlog = Backlog.make(stage);
    Mqadmin.run("deleteSubGroup", "-c", stage.cluster.name, "-g", stage.group, "-r", true)
        .has("success");
    Mqadmin.run("getConsumerConfig", "-g", stage.group).lacks(stage.group);
    equal("the group's offset", stage.cluster.committed(stage.group, backlog.queue()), -1);
    eventually(
        () ->
            fails(
                "the retry topic's route",
                MQClientException.class,
                () -> stage.cluster.queues("%RETRY%" + stage.group)));
    equal("the topic's messages", stage.cluster.size(backlog.topic()), 5);
  }

  private static void consumeMode(Stage stage) throws Exception {
    String topic = stage.topic();
    String cluster = stage.cluster.name;
    Mqadmin.run("updateSubGroup", "-c", cluster, "-g", stage.group);
    Mqadmin.run("setConsumeMode", "-c", cluster, "-t", topic, "-g", stage.group, "-m", "PULL")
        .has("success");
    var pop =
        Mqadmin.attempt(
            "setConsumeMode", "-c", cluster, "-t", topic, "-g", stage.group, "-m", "POP");
    if (Server.APOGEE.isCurrent()) {
      pop.has("Exception", "POP").lacks("success");
    } else {
      pop.has("success");
    }
  }
}
