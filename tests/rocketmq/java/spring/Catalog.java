package scenarios;

/** The scenarios of rocketmq-spring. */
final class Catalog {
  private Catalog() {}

  static void fill(Suite suite) {
    ListenerScenarios.fill(suite);
    TemplateScenarios.fill(suite);
  }
}
