package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.message;

import java.util.Date;
import java.util.List;
import org.apache.rocketmq.common.UtilAll;

/** The commands about clients and their progress. */
final class ConsumerScenarios {
  private ConsumerScenarios() {}

  static void fill(Suite suite) {
    suite.add("consumerProgress", ConsumerScenarios::progress);
    suite.add("consumerConnection-consumerStatus", ConsumerScenarios::connection);
    suite.add("producerConnection", ConsumerScenarios::producerConnection);
    suite.add("statsAll", ConsumerScenarios::stats);
  }

  private static void progress(Stage stage) throws Exception {
    var backlog = Backlog.make(stage);
    var offline = Mqadmin.run("consumerProgress", "-g", stage.group).has("Consume Diff Total: 2\n");
    var row = offline.row(backlog.topic(), backlog.set(), 0, 5, 3, 2, 0);
    long lastConsumed = stage.read(backlog.topic(), 5).get(2).getStoreTimestamp();
    equal(
        "the last time",
        row.get(7) + " " + row.get(8),
        UtilAll.formatDate(new Date(lastConsumed), UtilAll.YYYY_MM_DD_HH_MM_SS));
    var summary = Mqadmin.attempt("consumerProgress").row(stage.group, 0, "OFFLINE");
    equal("the group's lag in the list of all groups", summary.get(summary.size() - 1), "2");

    var consumer = stage.consumer(backlog.topic());
    Backlog.online(stage, consumer, backlog.topic());
    stage.awaitCommitted(consumer, backlog.topic());
    Mqadmin.run("consumerProgress", "-g", stage.group, "-s", true)
        .row(backlog.topic(), backlog.set(), 0, 5, 5, consumer.getClientIP(), 0, 0);
  }

  private static void connection(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var consumer = stage.consumer(topic);
    consumer.subscribe(topic, "paid||sent");
    // It is for an address that no server has.
    consumer.setSocksProxyConfig(
        "{'127.9.9.9/32':{'addr':'127.0.0.1:1','password':'open-sesame'}}".replace('\'', '"'));
    var inbox = Backlog.online(stage, consumer, topic);
    stage.producer().send(message(topic, "paid", "m"));
    inbox.take(1);
    String id = consumer.buildMQClientId();
    var connection =
        Mqadmin.run("consumerConnection", "-g", stage.group)
            .has(
                "ConsumeType: CONSUME_PASSIVELY",
                "MessageModel: CLUSTERING",
                "ConsumeFromWhere: CONSUME_FROM_FIRST_OFFSET");
    var row = connection.row(id);
    that(row.get(1).startsWith("127.0.0.1:"), "the client's address is shown: " + row);
    equal("its language and version", row.subList(2, 4), List.of("JAVA", "V5_5_0"));
    connection.row(topic, "paid||sent");
    connection.row("%RETRY%" + stage.group, "*");
    var status = Mqadmin.run("consumerStatus", "-g", stage.group, "-i", id);
    equal(
        "whether the proxy's password is shown",
        status.text().contains("open-sesame"),
        !Server.APOGEE.isCurrent());
    status
        .has("#Consumer MQ Detail#", "SubExpression: paid||sent")
        .row(topic, stage.cluster.masters.lastKey(), 0);

    consumer.shutdown();
    eventually(() -> Mqadmin.attempt("consumerConnection", "-g", stage.group).has("CODE: 206"));
  }

  private static void producerConnection(Stage stage) throws Exception {
    String topic = stage.topic();
    var producer = stage.producer();
    stage.send(topic, List.of("m"));
    stage.cluster.awaitProducer(producer, stage.cluster.queues(topic));
    var row =
        Mqadmin.run("producerConnection", "-g", producer.getProducerGroup(), "-t", topic)
            .row("0001", producer.buildMQClientId());
    equal("its language and version", row.subList(3, 5), List.of("JAVA", "V5_5_0"));
    Mqadmin.attempt("producerConnection", "-g", stage.name("absent"), "-t", topic).has("CODE: 1 ");
  }

  private static void stats(Stage stage) throws Exception {
    var backlog = Backlog.make(stage);
    // RocketMQ samples its counters every 10 s, and shows the difference between samples.
    eventually(
        () -> {
          var row =
              Mqadmin.run("statsAll", "-t", backlog.topic()).row(backlog.topic(), stage.group, 2);
          equal("the messages in and out", row.subList(5, 7), List.of("5", "3"));
        });
  }
}
