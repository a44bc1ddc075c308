package bench;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;

/** One run: a kind of work, and then words of the form name=value. */
final class Job {
  static final int QUEUES = 8;
  private static final int BODY_BYTES = 1024;
  private static final byte[][] BODIES = randomBodies(4096);

  final String kind;
  final int messages;
  private final int rate;
  private final Map<String, String> settings = new HashMap<>();

  Job(String line) {
    String[] words = line.split(" ");
    kind = words[0];
    for (String word : Arrays.asList(words).subList(1, words.length)) {
      String[] pair = word.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    messages = number("messages", 0);
    rate = number("rate", 0);
  }

  private static byte[][] randomBodies(int count) {
    var bodies = new byte[count][BODY_BYTES];
    var random = new Random();
    Arrays.stream(bodies).forEach(random::nextBytes);
    return bodies;
  }

  static byte[] body(int number) {
    return BODIES[number % BODIES.length];
  }

  int number(String name, int otherwise) {
    return settings.containsKey(name) ? Integer.parseInt(settings.get(name)) : otherwise;
  }

  /** Waits until a message is due, and returns when that was, so that a stall counts for all. */
  long awaitTurn(long started, int number) {
    if (rate == 0) {
      return System.nanoTime();
    }
    long due = started + number * 1_000_000_000L / rate;
    for (long left = due - System.nanoTime(); left > 0; left = due - System.nanoTime()) {
      LockSupport.parkNanos(left);
    }
    return due;
  }
}
