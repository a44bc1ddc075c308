package scenarios;

import java.util.List;
import java.util.stream.Stream;

/** The commands that move a group's offsets. */
final class OffsetScenarios {
  private OffsetScenarios() {}

  static void fill(Suite suite) {
    suite.add("resetOffsetByTime", OffsetScenarios::byTime);
    suite.add("resetOffsetByTime-one-queue", OffsetScenarios::oneQueue);
    suite.add("skipAccumulatedMessage", OffsetScenarios::skip);
  }

  /** Checks what the group gets once it runs again, besides a new message. */
  private static void expectOnReturn(Stage stage, Backlog backlog, String... texts)
      throws Exception {
    stage.send(backlog.topic(), List.of("live"));
    stage
        .listen(stage.consumer(backlog.topic()))
        .expectAtLeastOnce(Stream.concat(Stream.of(texts), Stream.of("live")).toList());
  }

  private static void byTime(Stage stage) throws Exception {
    var backlog = Backlog.make(stage);
    Mqadmin.run(
            "resetOffsetByTime",
            "-g",
            stage.group,
            "-t",
            backlog.topic(),
            "-s",
            backlog.afterSecond())
        .row(backlog.set(), 0, 2);
    expectOnReturn(stage, backlog, "m-002", "m-003", "m-004");
  }

  private static void oneQueue(Stage stage) throws Exception {
    var backlog = Backlog.make(stage);
    Mqadmin.run(
            "resetOffsetByTime",
            "-g",
            stage.group,
            "-t",
            backlog.topic(),
            "-s",
            "now",
            "-b",
            stage.cluster.master(backlog.queue()),
            "-q",
            0,
            "-o",
            4)
        .has("reset consumer offset to 4");
    expectOnReturn(stage, backlog, "m-004");
  }

  private static void skip(Stage stage) throws Exception {
    var backlog = Backlog.make(stage);
    Mqadmin.run("skipAccumulatedMessage", "-g", stage.group, "-t", backlog.topic())
        .row(backlog.set(), 0, 5);
    expectOnReturn(stage, backlog);
  }
}
