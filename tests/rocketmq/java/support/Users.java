package scenarios;

import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

/** A site that requires authentication, with a stage and a command line of its administrator. */
record Users(Site site, Cli cli, Stage stage) {
  static Users start(Stage owner) throws Exception {
    var site = new Site(owner);
    String secret = secretFile(site, "cluster");
    site.start("--cluster-secret-file", secret).replicas(1);
    var cli = new Cli(site.nameservers, List.of("--user", "cluster", "--secret-file", secret));
    cli.one("user", "create", "ops", "--admin", "--new-secret-file", secretFile(site, "ops"));
    return new Users(site, cli, site.enter(signer("ops"), false));
  }

  static String secret(String user) {
    return "the-long-secret-of-" + user;
  }

  private static String secretFile(Site site, String user) throws Exception {
    return Files.writeString(site.folder.resolve(user + ".secret"), secret(user)).toString();
  }

  static RPCHook signer(String user) {
    return signer(user, secret(user));
  }

  static RPCHook signer(String accessKey, String secretKey) {
    return new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
  }

  /** Creates a user with the rights that these flags give. */
  void create(String user, String... rights) throws Exception {
    var words = new ArrayList<Object>(List.of("user", "create", user, "--new-secret-file"));
    words.add(secretFile(site, user));
    words.addAll(List.of(rights));
    cli.one(words.toArray());
  }
}
