package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Messages whose bodies are short texts. */
final class Messages {
  private Messages() {}

  static Message message(String topic, String text) {
    return new Message(topic, text.getBytes(UTF_8));
  }

  static Message message(String topic, String tag, String text) {
    return new Message(topic, tag, text.getBytes(UTF_8));
  }

  static String body(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  /** The bodies, sorted, so that a comparison ignores order and notices duplicates. */
  static List<String> bodies(Collection<? extends Message> messages) {
    return messages.stream().map(Messages::body).sorted().toList();
  }

  /** Texts that sort in the order of their numbers. */
  static List<String> numbered(String prefix, int count) {
    return IntStream.range(0, count)
        .mapToObj(number -> "%s-%03d".formatted(prefix, number))
        .toList();
  }

  /** Sends each text to the next of the queues, in turn. */
  static List<SendResult> spread(
      DefaultMQProducer producer, List<MessageQueue> queues, List<String> texts) throws Exception {
    var results = new ArrayList<SendResult>();
    for (String text : texts) {
      var queue = queues.get(results.size() % queues.size());
      var result = producer.send(message(queue.getTopic(), text), queue);
      equal("the status of " + text, result.getSendStatus(), SendStatus.SEND_OK);
      results.add(result);
    }
    return results;
  }

  /** A time later than every message stored so far, and earlier than any stored after the call. */
  static long timeBetween() throws Exception {
    long time = System.currentTimeMillis() + 1;
    eventually(() -> that(System.currentTimeMillis() > time, "the clock moves"));
    return time;
  }
}
