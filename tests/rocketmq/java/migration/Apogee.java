package scenarios;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Runs the {@code apogee} command on the new cluster. Lines are split at their spaces. */
record Apogee(String program, String nameservers, Path folder) {
  /** A command that has been started. */
  record Running(Process process, Path output, Path errors) {
    List<JSONObject> finish(int status) throws Exception {
      Check.equal("the exit status, after '" + stderr() + "'", process.waitFor(), status);
      return Files.readAllLines(output).stream().map(JSON::parseObject).toList();
    }

    String stderr() throws Exception {
      process.waitFor();
      return Files.readString(errors);
    }

    /** Kills it that long after it has written the text. Says whether it was still running. */
    boolean killAfter(String text, long ms) throws Exception {
      while (process.isAlive() && !Files.readString(errors).contains(text)) {
        Thread.sleep(2);
      }
      Thread.sleep(ms);
      int status = process.destroyForcibly().waitFor();
      Check.that(status == 0 || status == 137, "it does not fail with " + stderr());
      return status != 0;
    }
  }

  Running start(String line) throws Exception {
    var words = new ArrayList<>(List.of(program, "-n", nameservers, "--json", "--timeout", "60s"));
    words.addAll(List.of(line.split(" ")));
    Path output = Files.createTempFile(folder, "apogee", ".out");
    Path errors = Path.of(output + ".err");
    var builder = new ProcessBuilder(words).directory(folder.toFile());
    builder.redirectOutput(output.toFile()).redirectError(errors.toFile());
    return new Running(builder.start(), output, errors);
  }

  JSONObject run(String line) throws Exception {
    return start(line).finish(0).get(0);
  }
}
