package bench;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** RocketMQ's own client, against either server. */
final class RocketMq implements Driver.Peer {
  private static final String TOPIC = "bench";
  private static final int PULL_MESSAGES = 256;

  private final String address;
  private final DefaultMQProducer producer = new DefaultMQProducer("senders");
  private final TransactionMQProducer transactor = new TransactionMQProducer("transactors");
  private final List<MessageQueue> queues;

  RocketMq(String address) throws Exception {
    this.address = address;
    transactor.setTransactionListener(new Committer());
    for (var each : List.of(producer, transactor)) {
      each.setNamesrvAddr(address);
      each.setDefaultTopicQueueNums(Job.QUEUES);
      each.start();
    }
    eventually(this::sendOk);
    queues = eventually(() -> producer.fetchPublishMessageQueues(TOPIC));
  }

  @Override
  public Tally run(Job job) throws Exception {
    if (job.kind.equals("pause")) {
      return pause(job);
    } else if (job.kind.equals("consume") || job.kind.equals("read")) {
      return job.kind.equals("read") ? read(job) : consume(job);
    }
    long before = stored();
    var tally = job.kind.equals("txn") ? transact(job) : send(job);
    // A commit is not answered, and queues are written after the log.
    return eventually(() -> tally.checkStored(stored() - before));
  }

  private static <T> T eventually(Callable<T> attempt) throws Exception {
    for (int tries = 0; tries < 600; tries++) {
      try {
        return attempt.call();
      } catch (MQClientException
          | MQBrokerException
          | RemotingException
          | IllegalStateException e) {
        Thread.sleep(100);
      }
    }
    return attempt.call();
  }

  private SendResult sendOk() throws Exception {
    var result = producer.send(message(0));
    if (result.getSendStatus() != SendStatus.SEND_OK) {
      throw new IllegalStateException(result.toString());
    }
    return result;
  }

  private static Message message(int number) {
    return new Message(TOPIC, Job.body(number));
  }

  @SuppressWarnings("deprecation")
  private long stored() throws MQClientException {
    long sum = 0;
    for (var queue : queues) {
      sum += producer.maxOffset(queue);
    }
    return sum;
  }

  private static void note(Tally tally, SendResult result, int first, int messages, long due) {
    if (result.getSendStatus() == SendStatus.SEND_OK) {
      tally.acknowledged(first, messages, due);
    } else {
      tally.fail(new IllegalStateException(result.toString()));
    }
  }

  private Tally send(Job job) throws Exception {
    int batch = job.number("batch", 1);
    int inFlight = job.number("in_flight", 256);
    var window = new Semaphore(inFlight);
    var tally = new Tally(job.messages);
    for (int next = 0; next < job.messages && !tally.isOver(); next += batch) {
      window.acquire();
      int first = next;
      int count = Math.min(batch, job.messages - first);
      long due = job.awaitTurn(tally.started, first);
      var callback =
          new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
              note(tally, result, first, count, due);
              window.release();
            }

            @Override
            public void onException(Throwable failure) {
              tally.fail(failure);
              window.release();
            }
          };
      if (inFlight == 1) {
        callback.onSuccess(producer.send(message(first)));
      } else if (batch == 1) {
        producer.send(message(first), callback, 30_000);
      } else {
        var messages = IntStream.range(first, first + count).mapToObj(RocketMq::message).toList();
        producer.send(messages, callback, 30_000);
      }
    }
    return tally.finish();
  }

  private Tally transact(Job job) throws Exception {
    var tally = new Tally(job.messages);
    var next = new AtomicInteger();
    Runnable work =
        () -> {
          try {
            for (int number; (number = next.getAndIncrement()) < job.messages; ) {
              long due = System.nanoTime();
              note(
                  tally,
                  transactor.sendMessageInTransaction(message(number), null),
                  number,
                  1,
                  due);
            }
          } catch (MQClientException failure) {
            tally.fail(failure);
          }
        };
    for (int thread = 0; thread < job.number("in_flight", 64); thread++) {
      new Thread(work).start();
    }
    return tally.finish();
  }

  /** Sends until that many more have succeeded. Each counts from the success before it. */
  private Tally pause(Job job) throws Exception {
    var tally = new Tally(job.messages);
    long last = tally.started;
    for (int number = 0; !tally.isOver(); Thread.sleep(2)) {
      try {
        // Its set has one copy after the kill, which is no reason to hold the pause against it.
        producer.send(message(number));
        tally.acknowledged(number++, 1, last);
        last = System.nanoTime();
      } catch (MQClientException | MQBrokerException | RemotingException refused) {
        // The pause goes on.
      }
    }
    return tally.finish();
  }

  private Tally consume(Job job) throws Exception {
    var consumer = new DefaultMQPushConsumer("push-" + System.nanoTime());
    var tally = new Tally(job.messages);
    consumer.setNamesrvAddr(address);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setPullBatchSize(PULL_MESSAGES);
    consumer.setConsumeMessageBatchMaxSize(32);
    // At its default a queue that is ahead of its handlers rests for 50 ms.
    consumer.setPullThresholdForQueue(10_000);
    consumer.setConsumeConcurrentlyMaxSpan(20_000);
    consumer.subscribe(TOPIC, "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (messages, context) -> {
              tally.arrived(messages.size());
              return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
    consumer.start();
    tally.finish();
    consumer.shutdown();
    return tally;
  }

  private Tally read(Job job) throws Exception {
    var consumer = new DefaultLitePullConsumer("pull-" + System.nanoTime());
    consumer.setNamesrvAddr(address);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setPullBatchSize(PULL_MESSAGES);
    consumer.setPullThresholdForQueue(10_000);
    consumer.setConsumeMaxSpan(20_000);
    consumer.setAutoCommit(false);
    consumer.start();
    consumer.assign(queues);
    var tally = new Tally(job.messages);
    while (!tally.isOver()) {
      tally.arrived(consumer.poll(1000).size());
    }
    consumer.shutdown();
    return tally.finish();
  }

  private static final class Committer implements TransactionListener {
    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
      return LocalTransactionState.COMMIT_MESSAGE;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
      return LocalTransactionState.COMMIT_MESSAGE;
    }
  }
}
