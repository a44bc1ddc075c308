package scenarios;

import static scenarios.Check.await;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Check.that;
import static scenarios.Messages.body;
import static scenarios.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.remoting.protocol.admin.TopicOffset;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.remoting.protocol.body.Connection;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.admin.api.MessageTrack;
import org.apache.rocketmq.tools.admin.api.TrackType;

/**
 * The calls behind each page of rocketmq-dashboard, made through the admin library that it uses.
 */
final class DashboardScenarios {
  private DashboardScenarios() {}

  static void fill(Suite suite) {
    suite.add("dashboard/home", DashboardScenarios::home);
    suite.add("dashboard/cluster", DashboardScenarios::cluster);
    suite.add("dashboard/topic", DashboardScenarios::topic);
    suite.add("dashboard/consumer", DashboardScenarios::consumer);
    suite.add("dashboard/producer", DashboardScenarios::producer);
    suite.add("dashboard/message", DashboardScenarios::messagePage);
    suite.add("dashboard/dead-letters", DashboardScenarios::deadLetters);
  }

  private static DefaultMQAdminExt admin(Stage stage) throws Exception {
    var admin = stage.configure(new DefaultMQAdminExt(Cluster.TIMEOUT_MS));
    stage.atEnd(admin::shutdown);
    admin.start();
    return admin;
  }

  private static void home(Stage stage) throws Exception {
    var admin = admin(stage);
    var backlog = Backlog.make(stage);
    String address = stage.cluster.master(backlog.queue());
    equal(
        "the topic's groups",
        admin.queryTopicConsumeByWho(backlog.topic()).getGroupList(),
        Set.of(stage.group));
    eventually(
        () -> {
          equal(
              "the last minute's messages in",
              admin
                  .viewBrokerStatsData(address, "TOPIC_PUT_NUMS", backlog.topic())
                  .getStatsMinute()
                  .getSum(),
              5);
          equal(
              "and out",
              admin
                  .viewBrokerStatsData(
                      address, "GROUP_GET_NUMS", backlog.topic() + "@" + stage.group)
                  .getStatsMinute()
                  .getSum(),
              3);
        });
    equal(
        "the code for an unknown counter",
        fails(
                "the call",
                MQClientException.class,
                () -> admin.viewBrokerStatsData(address, "TOPIC_PUT_NUMS", stage.name("absent")))
            .getResponseCode(),
        1);
  }

  private static void cluster(Stage stage) throws Exception {
    var admin = admin(stage);
    equal(
        "the cluster's sets",
        admin.examineBrokerClusterInfo().getClusterAddrTable(),
        Map.of(stage.cluster.name, stage.cluster.masters.keySet()));
    for (var broker : stage.cluster.masters.entrySet()) {
      var figures = admin.fetchBrokerRuntimeStats(broker.getValue()).getTable();
      for (String key :
          List.of(
              "brokerVersionDesc",
              "putTps",
              "getTotalTps",
              "getTransferredTps",
              "msgPutTotalYesterdayMorning",
              "msgPutTotalTodayMorning",
              "msgPutTotalTodayNow",
              "msgGetTotalYesterdayMorning",
              "msgGetTotalTodayMorning",
              "msgGetTotalTodayNow")) {
        that(figures.containsKey(key), broker.getKey() + " reports " + key);
      }
      equal(
          "the configured name",
          admin.getBrokerConfig(broker.getValue()).getProperty("brokerName"),
          broker.getKey());
    }
  }

  private static void topic(Stage stage) throws Exception {
    var admin = admin(stage);
    String topic = stage.name("topic");
    String address = stage.cluster.masters.firstEntry().getValue();
    admin.createAndUpdateTopicConfig(address, new TopicConfig(topic, 3, 3, 6));
    eventually(
        () ->
            that(admin.fetchAllTopicList().getTopicList().contains(topic), "the topic is listed"));
    that(
        admin.fetchTopicsByCLuster(stage.cluster.name).getTopicList().contains(topic),
        "the topic is listed in its cluster");
    var system = stage.cluster.api.getSystemTopicList(Cluster.TIMEOUT_MS).getTopicList();
    that(
        system.containsAll(List.of("TBW102", stage.cluster.name, stage.cluster.masters.firstKey()))
            && !system.contains(topic),
        "the system topics are told from the others: " + system);
    for (var config :
        List.of(
            admin.examineTopicConfig(address, topic),
            admin
                .getAllTopicConfig(address, Cluster.TIMEOUT_MS)
                .getTopicConfigTable()
                .get(topic))) {
      equal(
          "its settings",
          List.of(
              config.getTopicName(),
              config.getReadQueueNums(),
              config.getWriteQueueNums(),
              config.getPerm()),
          List.of(topic, 3, 3, 6));
    }
    stage.send(topic, numbered("m", 6));
    eventually(
        () ->
            equal(
                "the ends of its queues",
                admin.examineTopicStats(topic).getOffsetTable().values().stream()
                    .map(TopicOffset::getMaxOffset)
                    .toList(),
                List.of(2L, 2L, 2L)));
    admin.deleteTopicInBroker(Set.of(address), topic);
    admin.deleteTopicInNameServer(Set.of(Server.NAMESERVERS.split(";")), topic);
    eventually(
        () ->
            that(
                !admin.fetchAllTopicList().getTopicList().contains(topic),
                "the deleted topic is not listed"));
  }

  private static void consumer(Stage stage) throws Exception {
    var admin = admin(stage);
    var backlog = Backlog.make(stage);
    String address = stage.cluster.master(backlog.queue());
    var config =
        admin
            .getAllSubscriptionGroup(address, Cluster.TIMEOUT_MS)
            .getSubscriptionGroupTable()
            .get(stage.group);
    equal("the default retries", config.getRetryMaxTimes(), 16);
    config.setRetryMaxTimes(4);
    admin.createAndUpdateSubscriptionGroupConfig(address, config);
    equal(
        "the changed retries",
        admin.examineSubscriptionGroupConfig(address, stage.group).getRetryMaxTimes(),
        4);
    equal("the lag", admin.examineConsumeStats(stage.group, backlog.topic()).computeTotalDiff(), 2);

    var consumer = stage.consumer(backlog.topic());
    Backlog.online(stage, consumer, backlog.topic()).take(2);
    String id = consumer.buildMQClientId();
    equal(
        "the members",
        admin.examineConsumerConnectionInfo(stage.group).getConnectionSet().stream()
            .map(Connection::getClientId)
            .toList(),
        List.of(id));
    that(
        admin
            .getConsumerRunningInfo(stage.group, id, false)
            .getMqTable()
            .containsKey(backlog.queue()),
        "the member reports its queue");
    equal(
        "the offsets after a reset",
        admin.resetOffsetByTimestamp(backlog.topic(), stage.group, backlog.afterSecond(), true),
        Map.of(backlog.queue(), 2L));
  }

  private static void producer(Stage stage) throws Exception {
    String topic = stage.topic();
    var producer = stage.producer();
    stage.send(topic, List.of("m"));
    stage.cluster.awaitProducer(producer, stage.cluster.queues(topic));
    var connections =
        admin(stage)
            .examineProducerConnectionInfo(producer.getProducerGroup(), topic)
            .getConnectionSet();
    equal(
        "the producers",
        connections.stream().map(Connection::getClientId).toList(),
        List.of(producer.buildMQClientId()));
  }

  private static void messagePage(Stage stage) throws Exception {
    var admin = admin(stage);
    var backlog = Backlog.make(stage);
    equal(
        "the first offset of a period",
        admin.searchOffset(backlog.queue(), backlog.afterSecond()),
        2);
    var found = admin.viewMessage(backlog.topic(), backlog.sent().get(4).getMsgId());
    equal("the message with the id", body(found), "m-004");
    Callable<List<TrackType>> tracks =
        () -> admin.messageTrackDetail(found).stream().map(MessageTrack::getTrackType).toList();
    eventually(() -> equal("its state in the group", tracks.call(), List.of(TrackType.NOT_ONLINE)));
    var consumer = stage.consumer(backlog.topic());
    Backlog.online(stage, consumer, backlog.topic());
    stage.awaitCommitted(consumer, backlog.topic());
    equal("its state once consumed", tracks.call(), List.of(TrackType.CONSUMED));
  }

  private static void deadLetters(Stage stage) throws Exception {
    var admin = admin(stage);
    String topic = stage.queue().getTopic();
    var consumer = stage.consumer(topic);
    consumer.setMaxReconsumeTimes(0);
    var inbox = stage.listen(consumer, Inbox.failing(1));
    String id = stage.send(topic, List.of("poison")).get(0).getMsgId();
    String letters = "%DLQ%" + stage.group;
    var queue = await(() -> stage.cluster.queues(letters)).get(0);
    stage.read(letters, 1);
    equal(
        "the offsets of a period",
        List.of(
            admin.searchOffset(queue, stage.start),
            admin.searchOffset(queue, Messages.timeBetween())),
        List.of(0L, 1L));
    equal(
        "the dead letter with the id",
        await(() -> admin.viewMessage(letters, id)).getTopic(),
        letters);
    var result = admin.consumeMessageDirectly(stage.group, consumer.buildMQClientId(), letters, id);
    equal("the result of sending it again", result.getConsumeResult(), CMResult.CR_SUCCESS);
    inbox.expect(List.of("poison", "poison"));
  }
}
