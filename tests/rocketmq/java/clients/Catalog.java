package scenarios;

/** The scenarios of both Java clients. Those that wait longest come first. */
final class Catalog {
  private Catalog() {}

  static void fill(Suite suite) {
    suite.addFor(Server.APOGEE, FailoverScenarios::fill);
    ResetScenarios.fill(suite);
    TransactionScenarios.fill(suite);
    RetryScenarios.fill(suite);
    DelayScenarios.fill(suite);
    Version.fill(suite);
    PropertyScenarios.fill(suite);
    RebalanceScenarios.fill(suite);
    OrderScenarios.fill(suite);
    PushScenarios.fill(suite);
    StartScenarios.fill(suite);
    LitePullScenarios.fill(suite);
    TraceScenarios.fill(suite);
    FilterScenarios.fill(suite);
    RequestScenarios.fill(suite);
    NamespaceScenarios.fill(suite);
    HeaderScenarios.fill(suite);
    SendScenarios.fill(suite);
    PullScenarios.fill(suite);
    QueryScenarios.fill(suite);
    TopicScenarios.fill(suite);
    suite.addFor(Server.APOGEE, CommandScenarios::fill);
    suite.addFor(Server.APOGEE, StatusScenarios::fill);
    suite.addFor(Server.APOGEE, AccessScenarios::fill);
    suite.addFor(Server.APOGEE, DisagreementScenarios::fill);
    suite.addFor(Server.APOGEE, ConfigurationScenarios::fill);
    suite.addFor(Server.APOGEE, TlsScenarios::fill);
    suite.addFor(Server.APOGEE, CrossOverScenarios::fill);
  }
}
