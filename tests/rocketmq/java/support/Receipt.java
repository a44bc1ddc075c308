package scenarios;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;

/** The callback of an asynchronous send, which can be waited for. */
final class Receipt implements SendCallback {
  private final CompletableFuture<SendResult> outcome = new CompletableFuture<>();

  @Override
  public void onSuccess(SendResult result) {
    outcome.complete(result);
  }

  @Override
  public void onException(Throwable problem) {
    outcome.completeExceptionally(problem);
  }

  SendResult get() throws Exception {
    return outcome.get(2L * Cluster.TIMEOUT_MS, TimeUnit.MILLISECONDS);
  }
}
