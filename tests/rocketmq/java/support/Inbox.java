package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;

import java.util.List;
import java.util.TreeSet;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;

/** A listener for a push consumer, which keeps what it is given. */
final class Inbox implements MessageListenerConcurrently {
  private final List<MessageExt> received = new CopyOnWriteArrayList<>();
  private final MessageListenerConcurrently verdict;

  /** One that accepts every message. */
  Inbox() {
    this((messages, context) -> ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
  }

  Inbox(MessageListenerConcurrently verdict) {
    this.verdict = verdict;
  }

  /** One that fails each message until it has been retried so many times. */
  static Inbox failing(int retries) {
    return new Inbox(
        (messages, context) ->
            messages.get(0).getReconsumeTimes() < retries
                ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                : ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
  }

  @Override
  public ConsumeConcurrentlyStatus consumeMessage(
      List<MessageExt> messages, ConsumeConcurrentlyContext context) {
    received.addAll(messages);
    return verdict.consumeMessage(messages, context);
  }

  List<MessageExt> all() {
    return List.copyOf(received);
  }

  /** Waits for so many deliveries, and returns them in the order in which they came. */
  List<MessageExt> take(int count) throws Exception {
    eventually(
        () ->
            that(
                received.size() >= count, count + " messages arrive, but got " + bodies(received)));
    return all();
  }

  /** Waits until exactly these bodies have arrived, in any order. */
  void expect(List<String> texts) throws Exception {
    equal("the delivered bodies", bodies(take(texts.size())), texts.stream().sorted().toList());
  }

  /** Waits until these bodies have arrived and no others, where repeats are allowed. */
  void expectAtLeastOnce(List<String> texts) throws Exception {
    eventually(
        () -> equal("the delivered bodies", new TreeSet<>(bodies(received)), new TreeSet<>(texts)));
  }
}
