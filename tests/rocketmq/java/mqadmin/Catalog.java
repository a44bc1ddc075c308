package scenarios;

/** The scenarios of mqadmin, and of the admin library as the dashboard uses it. */
final class Catalog {
  private Catalog() {}

  static void fill(Suite suite) {
    MessageScenarios.fill(suite);
    ConsumerScenarios.fill(suite);
    DashboardScenarios.fill(suite);
    OffsetScenarios.fill(suite);
    GroupScenarios.fill(suite);
    TopicScenarios.fill(suite);
    BrokerScenarios.fill(suite);
    suite.addFor(Server.APOGEE, AccessScenarios::fill);
  }
}
