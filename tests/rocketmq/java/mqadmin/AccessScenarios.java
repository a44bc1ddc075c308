package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Users.signer;

import java.util.List;

/** The commands on a cluster that requires authentication. */
final class AccessScenarios {
  private AccessScenarios() {}

  static void fill(Suite suite) {
    suite.add("access/rights", AccessScenarios::rights);
  }

  private static void rights(Stage owner) throws Exception {
    var users = Users.start(owner);
    users.create("watcher", "--monitor");
    var admin = users.stage();
    var watcher = admin.as(signer("watcher"));
    var anonymous = admin.as(null);
    String topic = admin.name("topic");
    String broker = users.site().brokers.get(0).address;
    Mqadmin.attemptAs(admin, "updateTopic", "-b", broker, "-t", topic, "-r", 1, "-w", 1)
        .has("success");
    admin.send(topic, List.of("private"));
    Mqadmin.attemptAs(admin, "printMsg", "-t", topic).has("BODY: private");
    eventually(() -> Mqadmin.attemptAs(watcher, "topicStatus", "-t", topic).row(Site.SET, 0, 0, 1));
    Mqadmin.attemptAs(anonymous, "brokerStatus", "-b", broker).has("CODE: 16");

    for (var stage : List.of(watcher, anonymous)) {
      Mqadmin.attemptAs(stage, "printMsg", "-t", topic).lacks("private");
      Mqadmin.attemptAs(stage, "deleteTopic", "-c", admin.cluster.name, "-t", topic)
          .has("CODE: 16");
      Mqadmin.attemptAs(stage, "wipeWritePerm", "-b", Site.SET).has("CODE: 16");
      Mqadmin.attemptAs(
              stage, "updateBrokerConfig", "-b", broker, "-k", "autoCreateTopicEnable", "-v", false)
          .has("CODE: 16");
    }
    equal("the topic's messages", admin.cluster.size(topic), 1);
  }
}
