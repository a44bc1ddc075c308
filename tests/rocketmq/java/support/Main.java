package scenarios;

/** Runs the scenarios of one client. Each client's folder has its own {@code Catalog} of them. */
public final class Main {
  private Main() {}

  public static void main(String[] arguments) {
    // A client also rebalances when a broker tells it to; this only mends a round that failed.
    System.setProperty("rocketmq.client.rebalance.waitInterval", "3000");
    int status = 0;
    try {
      var suite = new Suite();
      // The suite has kept the real output for its report. What libraries print goes to the log.
      System.setOut(System.err);
      Catalog.fill(suite);
      suite.run();
    } catch (Throwable problem) {
      problem.printStackTrace();
      status = 1;
    }
    // The clients leave threads behind that would keep the process alive.
    Runtime.getRuntime().halt(status);
  }
}
