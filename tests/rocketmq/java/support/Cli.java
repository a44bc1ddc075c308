package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.that;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** The {@code apogee} command, which reaches a cluster through ApogeeMQ's SDK. */
record Cli(String nameservers, List<String> flags) {
  static Cli of(Stage stage) {
    return new Cli(stage.cluster.nameservers, List.of());
  }

  static String path(String program) {
    return Path.of(System.getenv("SCENARIOS_BINARIES"), program).toString();
  }

  /** Runs a command that should succeed and print one value. */
  Json one(Object... arguments) throws Exception {
    var values = lines(arguments);
    that(values.size() == 1, List.of(arguments) + " prints one value, not " + values);
    return values.get(0);
  }

  /** Runs a command that should succeed, and returns the values that it prints. */
  List<Json> lines(Object... arguments) throws Exception {
    var words = new ArrayList<>(List.of("setpriv", "--pdeathsig", "KILL", path("apogee")));
    words.addAll(List.of("--json", "--timeout", "30s", "-n", nameservers));
    words.addAll(flags);
    Stream.of(arguments).forEach(argument -> words.add(argument.toString()));
    Path errors = Files.createTempFile(Path.of(System.getProperty("user.home")), "apogee", ".log");
    var process = new ProcessBuilder(words).redirectError(errors.toFile()).start();
    try {
      process.getOutputStream().close();
      String printed = new String(process.getInputStream().readAllBytes(), UTF_8);
      that(
          process.waitFor() == 0,
          "apogee "
              + arguments[0]
              + " succeeds, but it said: "
              + printed
              + Files.readString(errors));
      return printed.lines().map(Json::parse).toList();
    } finally {
      process.destroyForcibly();
      Files.delete(errors);
    }
  }
}
