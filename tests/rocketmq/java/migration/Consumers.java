package scenarios;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** The two groups. They start wherever the cluster says, which is what is being tested. */
final class Consumers {
  static final String BILLING = "billing";
  static final String LEDGER = "ledger";

  private Consumers() {}

  static DefaultMQPushConsumer billing(Book book, String nameservers) throws Exception {
    var consumer = create(BILLING, nameservers);
    consumer.subscribe(Load.EVENTS, "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (messages, context) -> {
              MessageExt message = messages.get(0);
              int number = Book.numberOf(message);
              book.bill(message);
              if (Book.isPoison(number)) {
                context.setDelayLevelWhenNextConsume(-1);
              } else if (!Book.isFlaky(number) || message.getReconsumeTimes() >= 2) {
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
              }
              return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
    consumer.start();
    return consumer;
  }

  static DefaultMQPushConsumer ledger(Book book, String nameservers) throws Exception {
    var consumer = create(LEDGER, nameservers);
    consumer.registerMessageListener(
        (MessageListenerOrderly)
            (messages, context) -> {
              messages.forEach(book::enter);
              return ConsumeOrderlyStatus.SUCCESS;
            });
    consumer.start();
    return consumer;
  }

  /** With one thread and a graceful stop, the position that it commits is exact. */
  private static DefaultMQPushConsumer create(String group, String nameservers) throws Exception {
    var consumer = new DefaultMQPushConsumer(group);
    consumer.setNamesrvAddr(nameservers);
    consumer.setInstanceName(group + System.nanoTime());
    consumer.setConsumeThreadMin(1);
    consumer.setConsumeThreadMax(1);
    consumer.setAwaitTerminationMillisWhenShutdown(60_000);
    consumer.setPollNameServerInterval(2000);
    consumer.subscribe(Load.ORDERS, "*");
    return consumer;
  }
}
