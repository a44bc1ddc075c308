package scenarios;

import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;

/** A producer that sends ordered, plain, delayed and transactional messages until it is stopped. */
final class Load {
  static final String ORDERS = "orders";
  static final String EVENTS = "events";

  private final Book book;
  private final TransactionMQProducer producer = new TransactionMQProducer("shop");
  private final List<Thread> threads;
  private volatile boolean isStopped;

  /** {@code longestMs} bounds the timers. */
  Load(Book book, String nameservers, int longestMs) throws Exception {
    this.book = book;
    producer.setNamesrvAddr(nameservers);
    producer.setInstanceName("shop" + System.nanoTime());
    // A send that was repeated would be a duplicate which is not the import's.
    producer.setRetryTimesWhenSendFailed(0);
    producer.setSendMsgTimeout(60_000);
    producer.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
            return (LocalTransactionState) outcome;
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.UNKNOW;
          }
        });
    producer.start();
    threads = List.of(repeat(this::sendOrder), repeat(() -> sendEvent(longestMs)));
  }

  void sendBacklog(int batches) throws Exception {
    for (int count = 0; count < batches; count++) {
      List<Message> batch = Stream.generate(() -> book.next(EVENTS)).limit(200).toList();
      SendResult result = producer.send(batch);
      batch.forEach(message -> note(message, result, 0));
    }
  }

  /** Returns the id of a transaction that is never decided. */
  String leaveHalf() throws Exception {
    Message message = book.next(EVENTS);
    return producer.sendMessageInTransaction(message, LocalTransactionState.UNKNOW).getMsgId();
  }

  /** Returns the id of a timer that is that far ahead, and that may be recalled. */
  String sendTimer(long ms, boolean recall) throws Exception {
    Message message = book.next(EVENTS);
    message.setDelayTimeMs(ms);
    SendResult result = producer.send(message);
    if (recall) {
      producer.recallMessage(EVENTS, result.getRecallHandle());
    }
    return result.getMsgId();
  }

  void stopSending() throws Exception {
    isStopped = true;
    for (Thread thread : threads) {
      thread.join();
    }
  }

  void shutDown() throws Exception {
    stopSending();
    producer.shutdown();
  }

  private void sendOrder() throws Exception {
    Message message = book.next(ORDERS);
    String account = message.getUserProperty("account");
    note(message, producer.send(message, new SelectMessageQueueByHash(), account), 0);
  }

  private void sendEvent(int longestMs) throws Exception {
    Message message = book.next(EVENTS);
    int number = Book.numberOf(message);
    long now = System.currentTimeMillis();
    switch (number % 7) {
      case 0, 1 -> {
        long ms = 1000 + number * 7919L % longestMs;
        message.setDeliverTimeMs(now + ms);
        // RocketMQ rounds a time down to its second.
        note(message, producer.send(message), now + ms - 1000);
      }
      case 2 -> {
        message.setDelayTimeLevel(2);
        note(message, producer.send(message), now + 5000);
      }
      case 3 -> {
        boolean commits = number % 3 != 0;
        // A check-back that crossed the decision would leave a copy of the half message open.
        message.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "900");
        var outcome =
            commits ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
        SendResult result = producer.sendMessageInTransaction(message, outcome);
        if (commits) {
          note(message, result, 0);
        }
      }
      default -> note(message, producer.send(message), 0);
    }
  }

  private void note(Message message, SendResult result, long notBefore) {
    Check.equal("the status", result.getSendStatus(), SendStatus.SEND_OK);
    String id = MessageClientIDSetter.getUniqID(message);
    book.sent.put(Book.numberOf(message), new Book.Sent(message.getTopic(), id, notBefore));
  }

  private Thread repeat(Check.Step step) {
    var thread =
        new Thread(
            () -> {
              try {
                while (!isStopped) {
                  step.run();
                  Thread.sleep(3);
                }
              } catch (Exception | AssertionError fault) {
                book.faults.add(fault);
              }
            });
    thread.start();
    return thread;
  }
}
