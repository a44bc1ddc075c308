//! The trial's services and the guest, which can be killed and started again.

use std::path::{Path, PathBuf};

use apogeemq_client::Client;
use apogeemq_tests::{Address, Bridge};
use apogeemq_trial::Event;
use apogeemq_trial::workload::Trial;
use fastrand::Rng;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::SERVICES;
use crate::guest::Guest;

/// The services by their numbers, and then the guest.
pub const CLIENTS: usize = SERVICES + 1;

pub struct Clients {
    pub guest_host: Address,
    guest: Option<Guest>,
    /// Each has a runtime of its own, and dropping that ends it without a word to anyone.
    services: [Option<(Runtime, JoinHandle<()>)>; SERVICES],
    trial: Trial,
    nameservers: String,
    logs: PathBuf,
    rng: Rng,
}

impl Clients {
    pub fn start(trial: &Trial, nameservers: String, on: &Bridge, logs: &Path, rng: Rng) -> Self {
        let (guest_host, (guest, services)) = (on.plug_in(on.unused_address()), Default::default());
        let (trial, logs) = (trial.clone(), logs.into());
        let mut clients = Self { guest_host, guest, services, trial, nameservers, logs, rng };
        clients.repair();
        clients
    }

    #[track_caller]
    pub fn guest(&self) -> &Guest {
        self.guest.as_ref().expect("the guest has not been killed")
    }

    pub fn kill(&mut self, client: usize) {
        match self.services.get_mut(client) {
            Some(service) => *service = None,
            None => self.guest = None,
        }
    }

    /// Starts those that are not running.
    pub fn repair(&mut self) {
        for (number, service) in self.services.iter_mut().enumerate() {
            service.get_or_insert_with(|| {
                let (trial, seed) = (self.trial.clone(), self.rng.u64(..));
                let connecting = Client::builder(self.nameservers.clone()).connect_in_background();
                let runtime =
                    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
                let task = runtime.spawn(async move {
                    trial.serve(connecting.await.unwrap(), number, seed).await;
                });
                (runtime, task)
            });
        }
        self.guest.get_or_insert_with(|| {
            let (history, rng) = (self.trial.history(), self.rng.fork());
            Guest::start(self.guest_host, &self.nameservers, history, &self.logs, rng)
        });
    }

    /// None may end by itself. One that has is started again at the next repair.
    pub fn supervise(&mut self) {
        let surprise = |what| self.trial.history().record(Event::Surprise(what));
        for service in &mut self.services {
            if let Some((runtime, task)) = service.take_if(|(_, task)| task.is_finished()) {
                surprise(format!("a service ended: {:?}", runtime.block_on(task)));
            }
        }
        if let Some(last_words) = self.guest.as_ref().and_then(Guest::last_words) {
            surprise(format!("the guest ended: {last_words}"));
            self.guest = None;
            self.repair();
        }
    }
}
