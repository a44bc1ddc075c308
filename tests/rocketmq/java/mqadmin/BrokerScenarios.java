package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Check.near;
import static scenarios.Check.that;
import static scenarios.Messages.numbered;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.remoting.protocol.route.QueueData;

/** The commands about whole brokers. */
final class BrokerScenarios {
  private BrokerScenarios() {}

  static void fill(Suite suite) {
    suite.add("clusterList", BrokerScenarios::clusterList);
    suite.add("getBrokerConfig", BrokerScenarios::getConfig);
    suite.add("brokerStatus", BrokerScenarios::status).alone();
    suite.add("updateBrokerConfig", BrokerScenarios::updateConfig).alone();
    suite.add("wipeWritePerm-addWritePerm", BrokerScenarios::writePermission).alone();
  }

  private static void clusterList(Stage stage) throws Exception {
    String name = stage.cluster.name;
    var topic = stage.topic();
    stage.send(topic, numbered("m", 4));
    var brokers = Mqadmin.run("clusterList");
    var totals = Mqadmin.run("clusterList", "-m");
    stage.cluster.masters.forEach(
        (set, address) -> {
          var row = brokers.row(name, set, 0, address);
          equal("whether " + set + " is active", row.get(row.size() - 1), "true");
          that(
              Long.parseLong(totals.row(name, set).get(4)) >= 2,
              "today's messages are counted: " + totals.text());
        });
  }

  private static void getConfig(Stage stage) {
    stage.cluster.masters.forEach(
        (set, address) -> {
          var config = Mqadmin.run("getBrokerConfig", "-b", address);
          Map.of(
                  "brokerName",
                  set,
                  "brokerClusterName",
                  stage.cluster.name,
                  "brokerId",
                  "0",
                  "listenPort",
                  address.split(":")[1],
                  "flushDiskType",
                  "ASYNC_FLUSH",
                  "brokerRole",
                  "ASYNC_MASTER",
                  "maxMessageSize",
                  "4194304")
              .forEach((key, value) -> config.row(key, "=", value));
        });
  }

  private static long figure(String address, String key) {
    return Long.parseLong(Mqadmin.run("brokerStatus", "-b", address).row(key, ":").get(2));
  }

  private static void status(Stage stage) throws Exception {
    var queue = stage.queue();
    String address = stage.cluster.master(queue);
    long stored = figure(address, "msgPutTotalTodayNow");
    long served = figure(address, "msgGetTotalTodayNow");
    stage.send(queue.getTopic(), numbered("m", 7));
    stage.read(queue.getTopic(), 7);
    // Traces and retries of earlier scenarios may still be stored meanwhile.
    eventually(
        () ->
            that(
                figure(address, "msgPutTotalTodayNow") >= stored + 7,
                "7 more messages are counted in"));
    eventually(
        () ->
            that(
                figure(address, "msgGetTotalTodayNow") >= served + 7,
                "7 more messages are counted out"));

    var status = Mqadmin.run("brokerStatus", "-b", address);
    for (String rate : List.of("putTps", "getTotalTps", "getTransferredTps")) {
      // RocketMQ leaves out the periods that are longer than it has run.
      eventually(
          () -> {
            var rates =
                Mqadmin.run("brokerStatus", "-b", address).row(rate, ":").stream()
                    .skip(2)
                    .map(Double::valueOf)
                    .toList();
            that(
                !rates.isEmpty() && rates.size() <= 3 && Collections.min(rates) >= 0,
                rate + " has up to three rates, not " + rates);
          });
    }
    double disk = Double.parseDouble(status.row("commitLogDiskRatio", ":").get(2));
    that(0 < disk && disk <= 1, "the disk's use is a ratio, not " + disk);
    long earliest = Long.parseLong(status.row("earliestMessageTimeStamp", ":").get(2));
    near("the earliest message's time", earliest, stage.start - Duration.ofDays(4).toMillis());
    var all = Mqadmin.run("brokerStatus", "-c", stage.cluster.name);
    stage.cluster.masters.values().forEach(each -> all.row(each, "brokerActive", ":", "true"));
  }

  private static void setAutoCreation(Stage stage, boolean on) {
    Mqadmin.run(
            "updateBrokerConfig",
            "-c",
            stage.cluster.name,
            "-k",
            "autoCreateSubscriptionGroup",
            "-v",
            on)
        .has("success");
  }

  @SuppressWarnings("deprecation")
  private static void updateConfig(Stage stage) throws Exception {
    var queue = stage.queue();
    stage.send(queue.getTopic(), List.of("m"));
    setAutoCreation(stage, false);
    try {
      Mqadmin.run("getBrokerConfig", "-b", stage.cluster.master(queue))
          .row("autoCreateSubscriptionGroup", "=", false);
      var refusal =
          fails(
              "a pull by a new group",
              MQBrokerException.class,
              () -> stage.reader().pull(queue, "*", 0, 1));
      equal("its code", refusal.getResponseCode(), 26);
      Mqadmin.run("printMsg", "-t", queue.getTopic()).has("BODY: m");
    } finally {
      setAutoCreation(stage, true);
    }
    eventually(() -> stage.reader().pull(queue, "*", 0, 1));
    Mqadmin.attempt(
            "updateBrokerConfig",
            "-b",
            stage.cluster.master(queue),
            "-k",
            "brokerConfigPath",
            "-v",
            "other.conf")
        .has("MQBrokerException")
        .lacks("success");
  }

  private static List<String> writableSets(Stage stage, String topic) throws Exception {
    var route = stage.cluster.api.getTopicRouteInfoFromNameServer(topic, Cluster.TIMEOUT_MS);
    return route.getQueueDatas().stream()
        .filter(data -> (data.getPerm() & 2) != 0)
        .map(QueueData::getBrokerName)
        .sorted()
        .toList();
  }

  private static void writePermission(Stage stage) throws Exception {
    String topic = stage.topic();
    var sets = List.copyOf(stage.cluster.masters.keySet());
    try {
      var row = Mqadmin.run("wipeWritePerm", "-b", sets.get(0)).has(" OK, ").row("wipe");
      that(Integer.parseInt(row.get(row.size() - 1)) > 0, "the changed topics are counted: " + row);
      equal("the writable sets", writableSets(stage, topic), sets.subList(1, 2));
      equal("the readable queues", stage.cluster.queues(topic).size(), 4);
    } finally {
      Mqadmin.run("addWritePerm", "-b", sets.get(0)).has(" OK, ");
    }
    equal("the writable sets afterwards", writableSets(stage, topic), sets);
  }
}
