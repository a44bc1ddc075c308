package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Users.signer;

import java.util.List;
import java.util.Map;

/** The commands on a cluster that requires authentication. */
final class AccessScenarios {
  private AccessScenarios() {}

  static void fill(Suite suite) {
    suite.add("access/rights", AccessScenarios::rights);
    suite.add("access/users-and-acls", AccessScenarios::users);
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

  private static void users(Stage owner) throws Exception {
    var users = Users.start(owner);
    var admin = users.stage();
    var queue = admin.queue();
    String broker = admin.cluster.master(queue);
    String resource = "Topic:" + queue.getTopic();
    String secret = Users.secret("shop");
    Mqadmin.attemptAs(admin, "createUser", "-b", broker, "-u", "shop", "-p", secret).has("success");
    Mqadmin.attemptAs(admin, "listUser", "-b", broker).lacks(secret).has("ops", "Super", "shop");
    Mqadmin.attemptAs(admin, "getUser", "-b", broker, "-u", "shop").lacks(secret).has("Normal");
    for (var decision : Map.of("Allow", "success", "Deny", "not supported").entrySet()) {
      String[] options = {
        "-b", broker, "-s", "User:shop", "-r", resource, "-a", "Pub", "-d", decision.getKey()
      };
      Mqadmin.attemptAs(admin, "createAcl", (Object[]) options).has(decision.getValue());
    }
    Mqadmin.attemptAs(admin, "getAcl", "-b", broker, "-s", "User:shop").has(resource, "[Pub]");
    Mqadmin.attemptAs(admin, "listAcl", "-b", broker).has("User:shop", resource, "Allow");
    var shop = admin.as(signer("shop")).producer();
    shop.send(Messages.message(queue.getTopic(), "allowed"));

    Mqadmin.attemptAs(admin, "deleteAcl", "-b", broker, "-s", "User:shop").has("success");
    fails("a send", Exception.class, () -> shop.send(Messages.message(queue.getTopic(), "denied")));
    equal("the topic's messages", admin.cluster.end(queue), 1);
    Mqadmin.attemptAs(admin, "updateUser", "-b", broker, "-u", "shop", "-t", "Super")
        .has("success");
    Mqadmin.attemptAs(admin, "getUser", "-b", broker, "-u", "shop").has("Super");
    Mqadmin.attemptAs(admin, "deleteUser", "-b", broker, "-u", "shop").has("success");
    Mqadmin.attemptAs(admin, "listUser", "-b", broker).has("ops").lacks("shop");
  }
}
