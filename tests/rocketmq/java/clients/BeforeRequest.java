package scenarios;

import java.util.function.Consumer;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Changes each request on its way out of a client. */
record BeforeRequest(Consumer<RemotingCommand> change) implements RPCHook {
  @Override
  public void doBeforeRequest(String address, RemotingCommand request) {
    change.accept(request);
  }

  @Override
  public void doAfterResponse(String address, RemotingCommand request, RemotingCommand reply) {}
}
