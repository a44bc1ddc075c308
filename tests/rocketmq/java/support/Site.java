package scenarios;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.remoting.RPCHook;

/** An ApogeeMQ cluster of one set that a scenario has to itself, to configure and to break. */
final class Site {
  static final String SET = "broker-a";
  private static final AtomicInteger SITES = new AtomicInteger();

  /** A loopback address that no other site has, even in another process. */
  final String host;

  final String nameservers;
  final Path folder;

  /** The brokers that {@link #broker} has made, by id. */
  final List<Node> brokers = new ArrayList<>();

  private final Stage owner;
  private final List<String> common = new ArrayList<>();

  Site(Stage owner) throws Exception {
    this.owner = owner;
    long process = ProcessHandle.current().pid();
    host =
        "127.%d.%d.%d".formatted(1 + process / 256 % 250, process % 256, SITES.incrementAndGet());
    nameservers = host + ":19876";
    folder = Files.createDirectories(Path.of(System.getProperty("user.home"), owner.name("site")));
  }

  /** Starts the nameserver. The flags are for it and for every broker. */
  Site start(String... flags) throws Exception {
    common.addAll(List.of(flags));
    common.addAll(List.of("--log-level", System.getenv("SCENARIOS_LOG_LEVEL")));
    node("nameserver", nameservers, "--listen", nameservers, "--data-dir", "data").start();
    return this;
  }

  /** An unstarted server, in a folder with its name. */
  Node node(String name, String address, String... arguments) throws Exception {
    var all = new ArrayList<>(List.of(arguments));
    all.addAll(common);
    String program = name.equals("nameserver") ? "apogee-nameserver" : "apogee-broker";
    var node = new Node(folder.resolve(name), address, program, all);
    owner.atEnd(node::kill);
    return node;
  }

  /** The set's next broker, unstarted. */
  Node broker(String... flags) throws Exception {
    int id = brokers.size();
    String address = host + ":" + (20911 + 10 * id);
    var all = new ArrayList<>(List.of(flags));
    all.addAll(List.of("--name", SET, "--id", Integer.toString(id), "--listen", address));
    all.addAll(List.of("--nameservers", nameservers, "--data-dir", "data"));
    all.addAll(List.of("--segment-size", "8MiB", "--delay-levels", "1s"));
    all.addAll(List.of("--transaction-check-after", "1s", "--transaction-check-interval", "1s"));
    all.addAll(List.of("--transaction-max-checks", "200"));
    brokers.add(node("broker-" + id, address, all.toArray(String[]::new)));
    return brokers.get(id);
  }

  /** Starts a master with these flags and its slaves, and waits until they are in sync. */
  Site replicas(int count, String... masterFlags) throws Exception {
    broker(masterFlags).start().ready();
    while (brokers.size() < count) {
      broker().start();
    }
    for (var broker : brokers) {
      broker.ready();
    }
    return this;
  }

  /** A stage whose topics and clients are on this site. */
  Stage enter() throws Exception {
    return enter(null, false);
  }

  /** The same, for clients that pass their requests through a hook, or use TLS. */
  Stage enter(RPCHook hook, boolean tls) throws Exception {
    var cluster = new Cluster(nameservers, 1, hook, tls);
    owner.atEnd(cluster::close);
    var stage = new Stage("site", cluster, hook);
    owner.atEnd(stage::close);
    return stage;
  }
}
