package scenarios;

import static scenarios.Check.contains;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.that;

import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** One of ApogeeMQ's servers, as a process that a scenario controls. */
final class Node {
  final String address;
  private final Path folder;
  private final ProcessBuilder command;
  private Process process;
  private int starts;

  Node(Path folder, String address, String program, List<String> arguments) throws Exception {
    this.folder = Files.createDirectories(folder);
    this.address = address;
    // It must not outlive the scenario's thread, however that ends.
    var words = new ArrayList<>(List.of("setpriv", "--pdeathsig", "KILL", Cli.path(program)));
    words.addAll(arguments);
    command = new ProcessBuilder(words).directory(folder.toFile()).redirectErrorStream(true);
  }

  /** Has its syncs hang for as long as the returned file exists. Call it before the start. */
  Path stallable() {
    Path flag = folder.resolve("stalled");
    command.environment().put("LD_PRELOAD", System.getenv("SCENARIOS_STALL_LIBRARY"));
    command.environment().put("STALL_WHILE", flag.toString());
    return flag;
  }

  Node start() throws Exception {
    starts++;
    process = command.redirectOutput(Redirect.to(logFile().toFile())).start();
    return this;
  }

  /** Waits until a broker serves, which for a slave means that it is in sync. */
  Node ready() throws Exception {
    awaitLog("ready to serve");
    return this;
  }

  private Path logFile() {
    return folder.resolve("output-" + starts + ".log");
  }

  /** What it has logged since its latest start. */
  String log() throws Exception {
    return Files.readString(logFile());
  }

  void awaitLog(String... parts) throws Exception {
    eventually(() -> contains("the log of " + address, log(), parts));
  }

  void signal(String name) throws Exception {
    var kill = new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid()).start();
    equal("the status of kill -" + name, kill.waitFor(), 0);
  }

  /** Sends SIGTERM, and waits for a clean exit. */
  void terminate() throws Exception {
    process.destroy();
    eventually(() -> that(!process.isAlive(), address + " exits"));
    equal("its exit status", process.exitValue(), 0);
  }

  void kill() {
    if (process != null) {
      process.destroyForcibly().onExit().join();
    }
  }
}
