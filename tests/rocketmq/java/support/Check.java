package scenarios;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;

/** Assertions that name what was checked, and waiting for them to hold. */
final class Check {
  private static final Duration PATIENCE =
      Duration.ofSeconds(Long.parseLong(System.getenv().getOrDefault("SCENARIOS_PATIENCE", "60")));

  /** Code that may throw. */
  interface Step {
    void run() throws Exception;
  }

  private Check() {}

  static void that(boolean holds, String expectation) {
    if (!holds) {
      throw new AssertionError("expected that " + expectation);
    }
  }

  static void equal(String what, Object actual, Object expected) {
    if (!Objects.equals(actual, expected)) {
      throw new AssertionError(what + ": expected " + expected + ", got " + actual);
    }
  }

  static void equal(String what, long actual, long expected) {
    equal(what, (Object) actual, (Object) expected);
  }

  /** Checks that a time lies between {@code start} and now. */
  static void near(String what, long time, long start) {
    long now = System.currentTimeMillis();
    that(start <= time && time <= now, what + " " + time + " is between " + start + " and " + now);
  }

  static void contains(String what, String text, String... parts) {
    for (String part : parts) {
      that(text.contains(part), what + " has '" + part + "', but it is: " + text);
    }
  }

  /** Returns what the step throws, or the first cause of that with the given type. */
  static <T extends Throwable> T fails(String what, Class<T> type, Step step) {
    try {
      step.run();
    } catch (Exception problem) {
      for (Throwable cause = problem; cause != null; cause = cause.getCause()) {
        if (type.isInstance(cause)) {
          return type.cast(cause);
        }
      }
      throw new AssertionError(what + " failed, but not with " + type.getSimpleName(), problem);
    }
    throw new AssertionError(what + " succeeded, and should have failed");
  }

  /** Repeats the call until it no longer throws. When patience runs out, its last error stands. */
  static <T> T await(Callable<T> call) throws Exception {
    long deadline = System.nanoTime() + PATIENCE.toNanos();
    for (long pause = 20; ; pause = Math.min(2 * pause, 300)) {
      try {
        return call.call();
      } catch (AssertionError | Exception notYet) {
        if (notYet instanceof InterruptedException || System.nanoTime() > deadline) {
          throw notYet;
        }
      }
      Thread.sleep(pause);
    }
  }

  static void eventually(Step step) throws Exception {
    await(
        () -> {
          step.run();
          return null;
        });
  }
}
