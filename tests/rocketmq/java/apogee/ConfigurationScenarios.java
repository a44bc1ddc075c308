package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Messages.message;

import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Brokers that start from RocketMQ's broker.conf. */
final class ConfigurationScenarios {
  private ConfigurationScenarios() {}

  static void fill(Suite suite) {
    suite.add("broker-conf/master-and-slave", ConfigurationScenarios::masterAndSlave);
    suite.add("broker-conf/vip-channel", ConfigurationScenarios::vipChannel);
  }

  private static Node broker(Site site, int id, String keys) throws Exception {
    int port = 20911 + 10 * id;
    String text =
        """
        # 订单集群
        brokerClusterName = DefaultCluster
        brokerName = orders
        brokerId = %d
        namesrvAddr = %s
        bindAddress = %s
        brokerIP1 = %3$s
        listenPort = %d
        storePathRootDir = data
        mappedFileSizeCommitLog = 8388608
        deleteWhen = 04
        fileReservedTime = 48
        messageDelayLevel = 1s
        """
            .formatted(id, site.nameservers, site.host, port);
    var file = site.folder.resolve("broker-" + id + ".properties");
    Files.writeString(file, (text + keys).replace("\n", "\r\n"));
    return site.node("broker-" + id, site.host + ":" + port, "-c", file.toString()).start().ready();
  }

  private static void masterAndSlave(Stage owner) throws Exception {
    var site = new Site(owner).start();
    String limits = "autoCreateTopicEnable=false\nmaxMessageSize=2048\n";
    var master = broker(site, 0, limits + "brokerRole=SYNC_MASTER\nflushDiskType=SYNC_FLUSH\n");
    var slave = broker(site, 1, limits + "brokerRole=SLAVE\n");
    var stage = site.enter();
    var queue = stage.queue();
    String topic = queue.getTopic();
    var route = stage.cluster.api.getTopicRouteInfoFromNameServer(topic, Cluster.TIMEOUT_MS);
    var set = route.getBrokerDatas().get(0);
    equal("the set", set.getBrokerName(), "orders");
    equal("its brokers", set.getBrokerAddrs(), Map.of(0L, master.address, 1L, slave.address));

    var producer = stage.producer();
    eventually(
        () ->
            equal(
                "the status",
                producer.send(message(topic, "m")).getSendStatus(),
                SendStatus.SEND_OK));
    stage.listen(stage.consumer(topic)).expectAtLeastOnce(List.of("m"));
    var large = new Message(topic, new byte[2049]);
    equal(
        "the code for a body over maxMessageSize",
        fails("the send", MQBrokerException.class, () -> producer.send(large, queue))
            .getResponseCode(),
        13);
    fails(
        "a send to a topic that nobody has created",
        MQClientException.class,
        () -> producer.send(message(stage.name("absent"), "m")));
  }

  /** With this option, clients take all but pulls to the port two below the advertised one. */
  private static void vipChannel(Stage owner) throws Exception {
    var site = new Site(owner).start();
    broker(site, 0, "");
    var stage = site.enter();
    String topic = stage.topic();
    var producer = new DefaultMQProducer(stage.name("producers"));
    producer.setVipChannelEnabled(true);
    String id = stage.start(producer).send(message(topic, "m")).getOffsetMsgId();
    equal("the port in the id", Integer.parseInt(id.substring(8, 16), 16), 20911);
    var consumer = stage.consumer(topic);
    consumer.setVipChannelEnabled(true);
    stage.listen(consumer, Inbox.failing(1)).expect(List.of("m", "m"));
    stage.awaitCommitted(consumer, topic);
  }
}
