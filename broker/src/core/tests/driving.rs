//! The core under its real driver.

use std::task::{Context, Wake, Waker};

use apogeemq_node::{Env, Principal};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::driver::{Command, Driver};

/// Reads the outlook in the instant of being woken, as a task on another thread might.
struct Witness {
    outlook: watch::Receiver<Outlook>,
    report: Mutex<Option<oneshot::Sender<bool>>>,
}

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        self.report.lock().take().map(|report| report.send(self.outlook.borrow().leads));
    }
}

#[tokio::test]
async fn whoever_is_told_of_a_hand_over_finds_the_broker_deposed() {
    let Rig { store, core, version, .. } = Rig::new(Flush::Async);
    let (driver, handle, _) =
        Driver::new(Env::system(), Arc::new(store), core, None, CancellationToken::new());
    assert!(handle.outlook.borrow().leads);

    let ((sender, mut outputs), (report, leads)) = (mpsc::unbounded_channel(), oneshot::channel());
    let witness = Witness { outlook: handle.outlook.clone(), report: Mutex::new(Some(report)) };
    let waker = Waker::from(Arc::new(witness));
    assert!(outputs.poll_recv(&mut Context::from_waker(&waker)).is_pending());

    let ticket = Ticket { session: PRODUCER, request: 0, weight: 0, send: None };
    let retire = Operation::HandOver { successor: None, leaving: true };
    let next = version + 1;
    let view = View { revision: next, epoch: Epoch(next), master: Some(1), ..View::default() };
    handle.send(Command::Attach(PRODUCER, sender)).await;
    handle.input(Input::Operation(ticket, Principal::server(), retire, None)).await;
    handle.input(whole_catalog(next, view, rules())).await;
    tokio::spawn(driver.run());
    assert_eq!(leads.await, Ok(false));
}
