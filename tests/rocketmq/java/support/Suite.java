package scenarios;

import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;

/** A list of scenarios, which it runs side by side and reports with one line each. */
final class Suite {
  static final String CLIENT = System.getenv("SCENARIOS_CLIENT");
  private static final int AT_ONCE = 14;
  private static final int LIMIT_SECONDS = 240;
  // Kept from the start, since mqadmin's output is captured by replacing System.out.
  private static final PrintStream REPORT = System.out;
  private static final PrintStream DETAILS = System.err;

  /** What a scenario does. It passes unless it throws. */
  interface Script {
    void play(Stage stage) throws Exception;
  }

  /** A named script, and when it may run. */
  static final class Scenario {
    private final String name;
    private final Script script;
    private boolean suits = true;
    private boolean alone;

    private Scenario(String name, Script script) {
      this.name = name;
      this.script = script;
    }

    /** Leaves it out against the other server. */
    Scenario only(Server wanted) {
      suits = wanted.isCurrent() && System.getenv("SCENARIOS_COMMON").isEmpty();
      return this;
    }

    /** Runs it last with nothing beside it, for a scenario that changes a whole broker. */
    Scenario alone() {
      alone = true;
      return this;
    }
  }

  private final List<Scenario> scenarios = new ArrayList<>();

  /** Adds the scenarios of a file, to run against that server only. */
  void addFor(Server wanted, Consumer<Suite> fill) {
    int first = scenarios.size();
    fill.accept(this);
    scenarios.subList(first, scenarios.size()).forEach(each -> each.only(wanted));
  }

  Scenario add(String name, Script script) {
    var scenario = new Scenario(CLIENT + "/" + name, script);
    scenarios.add(scenario);
    return scenario;
  }

  void run() throws Exception {
    String filter = System.getenv("SCENARIOS_FILTER");
    scenarios.removeIf(scenario -> !scenario.name.contains(filter) || !scenario.suits);
    if (!scenarios.isEmpty()) {
      // Without a cluster, one failure says more than one for each scenario.
      Cluster.get();
    }
    var pool = Executors.newFixedThreadPool(AT_ONCE);
    scenarios.stream()
        .filter(each -> !each.alone)
        .forEach(each -> pool.execute(() -> report(each)));
    pool.shutdown();
    pool.awaitTermination(1, TimeUnit.DAYS);
    scenarios.stream().filter(each -> each.alone).forEach(Suite::report);
  }

  private static void report(Scenario scenario) {
    long start = System.nanoTime();
    var task =
        new FutureTask<Void>(
            () -> {
              try (var stage = new Stage(scenario.name, Cluster.get(), null)) {
                scenario.script.play(stage);
              }
              return null;
            });
    new Thread(task, scenario.name).start();
    String failure = "";
    try {
      task.get(LIMIT_SECONDS, TimeUnit.SECONDS);
    } catch (ExecutionException failed) {
      failure = ": " + describe(failed.getCause());
      new AssertionError(scenario.name, failed.getCause()).printStackTrace(DETAILS);
    } catch (TimeoutException | InterruptedException stuck) {
      failure = ": still running after " + LIMIT_SECONDS + " s";
      task.cancel(true);
    }
    double seconds = (System.nanoTime() - start) / 1e9;
    REPORT.println(
        String.format(
            Locale.ROOT,
            "%-4s %s (%.1f s)%s",
            failure.isEmpty() ? "ok" : "FAIL",
            scenario.name,
            seconds,
            failure));
  }

  /** The chain of causes on one line, and the line of the scenario that it came from. */
  private static String describe(Throwable problem) {
    var causes = new ArrayList<String>();
    for (Throwable cause = problem; cause != null; cause = cause.getCause()) {
      causes.add(cause instanceof AssertionError ? cause.getMessage() : cause.toString());
    }
    String place =
        Arrays.stream(problem.getStackTrace())
            .filter(frame -> frame.getClassName().endsWith("Scenarios"))
            .map(frame -> " [" + frame.getFileName() + ":" + frame.getLineNumber() + "]")
            .findFirst()
            .orElse("");
    return String.join(", caused by ", causes).replaceAll("\\s*\\R\\s*", " | ") + place;
  }
}
