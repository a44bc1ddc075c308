package scenarios;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A transactional producer's listener, with a fixed local outcome and a record of check-backs. */
final class Ledger implements TransactionListener {
  final List<MessageExt> checks = new CopyOnWriteArrayList<>();
  private final Function<MessageExt, LocalTransactionState> onCheck;

  Ledger(Function<MessageExt, LocalTransactionState> onCheck) {
    this.onCheck = onCheck;
  }

  /** Starts a producer whose local transactions end as the argument of each send says. */
  TransactionMQProducer producer(Stage stage) throws Exception {
    var producer = new TransactionMQProducer(stage.name("transactions"), stage.hook);
    producer.setTransactionListener(this);
    return stage.start(producer);
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
    return (LocalTransactionState) outcome;
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    checks.add(message);
    return onCheck.apply(message);
  }
}
