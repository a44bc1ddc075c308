package scenarios;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What has been sent and consumed, on whichever cluster. Each message's key is its number. */
final class Book {
  /** A message that got SEND_OK, and is to be delivered. */
  record Sent(String topic, String id, long notBefore) {}

  private record Delivery(String id, String topic, int attempt, long time) {}

  final Map<Integer, Sent> sent = new ConcurrentHashMap<>();
  final Queue<Throwable> faults = new ConcurrentLinkedQueue<>();
  private final AtomicInteger numbers = new AtomicInteger();
  private final Map<Integer, Queue<Delivery>> billed = new ConcurrentHashMap<>();
  private final Map<String, Queue<Integer>> ledger = new ConcurrentHashMap<>();

  /** The group billing fails these twice. */
  static boolean isFlaky(int number) {
    return number % 97 == 7;
  }

  /** It gives up on these at once. */
  static boolean isPoison(int number) {
    return number % 499 == 13 && !isFlaky(number);
  }

  static int numberOf(Message message) {
    return Integer.parseInt(message.getKeys());
  }

  /** Some are large enough for the client to compress them. */
  static String body(int number) {
    return ("body " + number + ";").repeat(number % 50 == 0 ? 800 : 10);
  }

  Message next(String topic) {
    int number = numbers.incrementAndGet();
    var message = new Message(topic, "t" + number % 3, "" + number, body(number).getBytes());
    message.putUserProperty("account", "a" + number % 23);
    message.setFlag(number);
    return message;
  }

  void bill(MessageExt message) {
    int number = numberOf(message);
    var seen = List.of(message.getTags(), message.getFlag(), new String(message.getBody()));
    if (!seen.equals(List.of("t" + number % 3, number, body(number)))) {
      faults.add(new AssertionError("message " + number + " has changed: " + message));
    }
    long now = System.currentTimeMillis();
    billed
        .computeIfAbsent(number, key -> new ConcurrentLinkedQueue<>())
        .add(
            new Delivery(message.getMsgId(), message.getTopic(), message.getReconsumeTimes(), now));
  }

  void enter(MessageExt message) {
    ledger
        .computeIfAbsent(message.getUserProperty("account"), key -> new ConcurrentLinkedQueue<>())
        .add(numberOf(message));
  }

  int billedCount() {
    return billed.size();
  }

  int enteredCount() {
    return ledger.values().stream().mapToInt(Collection::size).sum();
  }

  /** Both groups have had each message once, in order or with the right attempts, and no other. */
  void check() {
    if (!faults.isEmpty()) {
      throw new AssertionError(faults.peek());
    }
    var orders = new ArrayList<Integer>();
    sent.forEach(
        (number, message) -> {
          var deliveries = List.copyOf(billed.getOrDefault(number, new ConcurrentLinkedQueue<>()));
          Check.equal(
              "the attempts at " + number + ", " + message,
              deliveries.stream().map(Delivery::attempt).toList(),
              isFlaky(number) ? List.of(0, 1, 2) : List.of(0));
          for (Delivery delivery : deliveries) {
            Check.equal("the id of " + number, delivery.id(), message.id());
            Check.equal("the topic of " + number, delivery.topic(), message.topic());
            Check.that(delivery.time() >= message.notBefore(), number + " is not early");
          }
          if (message.topic().equals(Load.ORDERS)) {
            orders.add(number);
          }
        });
    Check.equal("the messages that were billed", billed.size(), sent.size());
    Check.equal("the orders in the ledger", enteredCount(), orders.size());
    ledger.forEach(
        (account, numbers) -> {
          var own = orders.stream().filter(number -> account.equals("a" + number % 23)).sorted();
          Check.equal("the orders of " + account, List.copyOf(numbers), own.toList());
        });
  }
}
