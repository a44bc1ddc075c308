package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.await;
import static scenarios.Check.contains;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Sets the cluster up and looks into it, with the requests that admin tools make. */
final class Cluster {
  static final int TIMEOUT_MS = 20_000;

  private static final int CREATE_TOPIC = 17;
  private static final int MAX_OFFSET = 30;
  private static final int CONSUMER_LIST = 38;
  private static final int PRODUCER_CONNECTIONS = 204;
  private static final int SEND = 310;
  static final int QUERY_OFFSET = 14;

  private static Cluster shared;

  final String nameservers;
  final boolean tls;
  final MQClientAPIImpl api;
  final String name;

  /** The address of each set's master, by the set's name. */
  final TreeMap<String, String> masters = new TreeMap<>();

  private final int sets;
  private final MQClientInstance instance;

  Cluster(String nameservers, int sets, RPCHook hook, boolean tls) throws Exception {
    this.nameservers = nameservers;
    this.sets = sets;
    this.tls = tls;
    var config = new ClientConfig();
    config.setNamesrvAddr(nameservers);
    config.setInstanceName("cluster-" + nameservers);
    config.setUseTLS(tls);
    instance = MQClientManager.getInstance().getOrCreateMQClientInstance(config, hook);
    instance.start();
    api = instance.getMQClientAPIImpl();
    name = findMasters();
  }

  /** The cluster that the scenarios share. */
  static synchronized Cluster get() throws Exception {
    if (shared == null) {
      shared = new Cluster(Server.NAMESERVERS, 2, null, false);
    }
    return shared;
  }

  /** Waits until every set has a master, notes them, and returns the cluster's name. */
  String findMasters() throws Exception {
    return await(
        () -> {
          var found = api.getBrokerClusterInfo(TIMEOUT_MS);
          equal("the number of broker sets", found.getBrokerAddrTable().size(), sets);
          found
              .getBrokerAddrTable()
              .forEach((set, data) -> masters.put(set, data.getBrokerAddrs().get(0L)));
          that(!masters.containsValue(null), "every set has a master: " + masters);
          return found.getClusterAddrTable().keySet().iterator().next();
        });
  }

  void close() {
    instance.shutdown();
  }

  /** Makes a request from its code and fields, and returns the reply whatever its code. */
  RemotingCommand call(String address, int code, Map<String, ?> fields) throws Exception {
    return call(address, request(code, fields));
  }

  RemotingCommand call(String address, RemotingCommand request) throws Exception {
    return api.getRemotingClient().invokeSync(address, request, TIMEOUT_MS);
  }

  static RemotingCommand request(int code, Map<String, ?> fields) {
    var request = RemotingCommand.createRequestCommand(code, null);
    fields.forEach((field, value) -> request.addExtField(field, value.toString()));
    return request;
  }

  /** A send to queue 0 that no producer has checked. */
  static RemotingCommand sendRequest(String topic, String text) {
    var request =
        request(
            SEND,
            Map.of(
                "a",
                "producers",
                "b",
                topic,
                "c",
                "TBW102",
                "d",
                4,
                "e",
                0,
                "f",
                0,
                "g",
                System.currentTimeMillis(),
                "h",
                0));
    request.setBody(text.getBytes(UTF_8));
    return request;
  }

  private RemotingCommand succeed(String address, int code, Map<String, ?> fields)
      throws Exception {
    var reply = call(address, code, fields);
    equal(
        "the reply to request " + code + " " + fields + " (" + reply.getRemark() + ")",
        reply.getCode(),
        0);
    return reply;
  }

  void createTopic(String set, String topic, int queues) throws Exception {
    succeed(
        masters.get(set),
        CREATE_TOPIC,
        Map.of(
            "topic",
            topic,
            "defaultTopic",
            "TBW102",
            "readQueueNums",
            queues,
            "writeQueueNums",
            queues,
            "perm",
            6,
            "topicFilterType",
            "SINGLE_TAG",
            "topicSysFlag",
            0,
            "order",
            false));
  }

  /** The readable queues in the topic's route, sorted. */
  List<MessageQueue> queues(String topic) throws Exception {
    var route = api.getTopicRouteInfoFromNameServer(topic, TIMEOUT_MS);
    return MQClientInstance.topicRouteData2TopicSubscribeInfo(topic, route).stream()
        .sorted()
        .toList();
  }

  String master(MessageQueue queue) {
    return masters.get(queue.getBrokerName());
  }

  long end(MessageQueue queue) throws Exception {
    return offset(
        succeed(
            master(queue),
            MAX_OFFSET,
            Map.of("topic", queue.getTopic(), "queueId", queue.getQueueId())));
  }

  /** How many messages the topic's queues have taken. */
  long size(String topic) throws Exception {
    long size = 0;
    for (var queue : queues(topic)) {
      size += end(queue);
    }
    return size;
  }

  /** The group's stored offset, or -1 if there is none. */
  long committed(String group, MessageQueue queue) throws Exception {
    var reply =
        call(
            master(queue),
            QUERY_OFFSET,
            Map.of(
                "consumerGroup",
                group,
                "topic",
                queue.getTopic(),
                "queueId",
                queue.getQueueId(),
                "setZeroIfNotFound",
                false));
    that(
        reply.getCode() == 0 || reply.getCode() == 22,
        "a query of an offset gets 0 or 22, not " + reply);
    return reply.getCode() == 0 ? offset(reply) : -1;
  }

  /** Waits until the masters of all the queues list the consumer in its group. */
  void awaitMember(String group, String clientId, List<MessageQueue> queues) throws Exception {
    awaitListed(CONSUMER_LIST, Map.of("consumerGroup", group), clientId, queues);
  }

  /** Waits until the masters of all the queues have had a heartbeat from the producer. */
  void awaitProducer(DefaultMQProducer producer, List<MessageQueue> queues) throws Exception {
    awaitListed(
        PRODUCER_CONNECTIONS,
        Map.of("producerGroup", producer.getProducerGroup()),
        producer.buildMQClientId(),
        queues);
  }

  private void awaitListed(
      int code, Map<String, ?> fields, String clientId, List<MessageQueue> queues)
      throws Exception {
    for (var queue : queues) {
      eventually(
          () ->
              contains(
                  "the list of clients",
                  new String(succeed(master(queue), code, fields).getBody(), UTF_8),
                  clientId));
    }
  }

  private static long offset(RemotingCommand reply) {
    return Long.parseLong(reply.getExtFields().get("offset"));
  }
}
