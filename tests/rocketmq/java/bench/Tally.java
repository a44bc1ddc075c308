package bench;

import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/** Counts the messages of a run that were acknowledged or have arrived. */
final class Tally {
  private final long[] latencies;
  private final AtomicInteger count = new AtomicInteger();
  private final CompletableFuture<Long> ended = new CompletableFuture<>();
  volatile long started = System.nanoTime();

  Tally(int messages) {
    latencies = new long[messages];
  }

  /** Notes a success of `messages` messages from number `first` on, which were due at `due`. */
  void acknowledged(int first, int messages, long due) {
    Arrays.fill(latencies, first, first + messages, System.nanoTime() - due);
    add(messages);
  }

  /** The clock starts with the first, which spares the peers the time that they take to join. */
  void arrived(int messages) {
    if (count.get() == 0) {
      started = System.nanoTime();
    }
    add(messages);
  }

  private void add(int messages) {
    if (count.addAndGet(messages) >= latencies.length) {
      ended.complete(System.nanoTime());
    }
  }

  void fail(Throwable cause) {
    ended.completeExceptionally(cause);
  }

  boolean isOver() {
    return ended.isDone() || System.nanoTime() - started > TimeUnit.MINUTES.toNanos(5);
  }

  /** Waits for the last message. */
  Tally finish() throws Exception {
    ended.get(5, TimeUnit.MINUTES);
    return this;
  }

  /** Fails unless the server's queues have grown by every message. */
  Tally checkStored(long growth) {
    if (growth < latencies.length) {
      throw new IllegalStateException("only " + growth + " of " + latencies.length + " are stored");
    }
    return this;
  }

  /** In the words of `apogee bench --json`, and how long ago it ended. */
  String toJson() throws Exception {
    Arrays.sort(latencies);
    double seconds = (ended.get() - started) / 1e9;
    return String.format(
        Locale.ROOT,
        "{\"seconds\":%f,\"messages_per_second\":%f,\"p99_ms\":%f,\"max_ms\":%f,\"seconds_ago\":%f}",
        seconds,
        latencies.length / seconds,
        latencies[(int) (latencies.length * 0.99)] / 1e6,
        latencies[latencies.length - 1] / 1e6,
        (System.nanoTime() - ended.get()) / 1e9);
  }
}
