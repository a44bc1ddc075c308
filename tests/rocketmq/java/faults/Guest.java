package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.RECONSUME_LATER;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * A producer and a push consumer for {@code tests/tests/faults/guest.rs}, which has the format of
 * the lines. It sends what stdin says, and tells stdout all that it is told.
 */
final class Guest {
  private static final String DECISION = "decision";

  private Guest() {}

  public static void main(String[] arguments) throws Exception {
    String nameservers = arguments[0];
    String topic = arguments[1];
    var producer = startProducer(nameservers);
    for (boolean hasStarted = false; !hasStarted; ) {
      try {
        startConsumer(nameservers, topic, arguments[2]);
        hasStarted = true;
      } catch (MQClientException | IllegalStateException problem) {
        // A consumer does not start while its nameserver is out of reach.
        problem.printStackTrace();
        Thread.sleep(500);
      }
    }
    tell("ready");
    var senders = Executors.newCachedThreadPool();
    var orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    orders.lines().forEach(line -> senders.execute(() -> send(producer, topic, line.split(" "))));
  }

  private static TransactionMQProducer startProducer(String nameservers) throws Exception {
    var producer = new TransactionMQProducer("guest-shop");
    configure(producer, nameservers);
    // This client does not number its sends, so a repeat may be stored twice.
    producer.setRetryTimesWhenSendFailed(0);
    producer.setSendMsgTimeout(8000);
    producer.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message message, Object unused) {
            boolean leavesItToTheCheck = ThreadLocalRandom.current().nextInt(4) == 0;
            return leavesItToTheCheck ? LocalTransactionState.UNKNOW : decision(message);
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return decision(message);
          }
        });
    producer.start();
    return producer;
  }

  private static LocalTransactionState decision(Message message) {
    return LocalTransactionState.valueOf(message.getUserProperty(DECISION));
  }

  private static void send(TransactionMQProducer producer, String topic, String[] order) {
    var message = new Message(topic, order[1], order[4].getBytes(UTF_8));
    message.putUserProperty("colour", order[1]);
    try {
      SendResult result =
          switch (order[2]) {
            case "plain" -> producer.send(message);
            case "delayed" -> {
              message.setDelayTimeMs(Long.parseLong(order[3]));
              yield producer.send(message);
            }
            case "half" -> {
              message.putUserProperty(DECISION, order[3]);
              yield producer.sendMessageInTransaction(message, null);
            }
            default -> throw new AssertionError(order[2]);
          };
      var queue = result.getMessageQueue();
      tell(
          "sent",
          order[0],
          result.getSendStatus(),
          queue.getBrokerName(),
          queue.getQueueId(),
          result.getQueueOffset());
    } catch (Exception problem) {
      tell("failed", order[0], problem, problem.getCause());
    }
  }

  private static void startConsumer(String nameservers, String topic, String group)
      throws Exception {
    var consumer = new DefaultMQPushConsumer(group);
    configure(consumer, nameservers);
    consumer.setConsumeThreadMin(2);
    consumer.setConsumeThreadMax(2);
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (messages, context) -> {
              context.setDelayLevelWhenNextConsume(1);
              return consume(messages.get(0));
            });
    consumer.start();
  }

  private static ConsumeConcurrentlyStatus consume(MessageExt message) {
    boolean isRetry = message.getProperty(MessageConst.PROPERTY_RETRY_TOPIC) != null;
    boolean fails = message.getReconsumeTimes() < 2 && ThreadLocalRandom.current().nextInt(8) == 0;
    tell(
        fails ? "deferred" : "finished",
        isRetry ? "retry" : "first",
        message.getBrokerName(),
        message.getQueueId(),
        message.getQueueOffset(),
        new String(message.getBody(), UTF_8));
    return fails ? RECONSUME_LATER : CONSUME_SUCCESS;
  }

  /** With the default of 30 s, it would seldom find a master before the next fault. */
  private static void configure(ClientConfig client, String nameservers) {
    client.setNamesrvAddr(nameservers);
    client.setPollNameServerInterval(2000);
    client.setHeartbeatBrokerInterval(3000);
  }

  private static void tell(Object... words) {
    String line = Stream.of(words).map(String::valueOf).collect(Collectors.joining(" "));
    // In one write, so that a kill does not leave half a line.
    byte[] bytes = (line.replace('\n', ' ') + "\n").getBytes(UTF_8);
    System.out.write(bytes, 0, bytes.length);
    System.out.flush();
  }
}
