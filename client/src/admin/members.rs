//! Changing who belongs to the cluster, and who leads a set.

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::parse_address_list;
use apogeemq_protocol::wire::{self, request};
use tokio::time::Instant;

use super::{Admin, is_not_master};
use crate::link::{FromReply, OwnLink};
use crate::{Error, RefusalCode, Server};

impl Admin {
    /// Has the master of `set` hand over to the in-sync slave `successor`, or to the one with the
    /// lowest id. No message is lost, and sends wait for the new master.
    ///
    /// A request whose answer is lost is not repeated, since that would switch again.
    pub async fn switch_master(&self, set: &str, successor: Option<u32>) -> Result<(), Error> {
        NameKind::BrokerSet.check(set)?;
        let switch = request::Kind::SwitchMaster(wire::SwitchMaster { successor });
        self.ask_master_of::<wire::Done>(set, &switch).await.map(drop)
    }

    /// Asks the master of `set`, and again only if it says that it is not the master.
    pub(super) async fn ask_master_of<T: FromReply>(
        &self,
        set: &str,
        request: &request::Kind,
    ) -> Result<T, Error> {
        let deadline = self.deadline();
        let attempt = || self.ask_present_master(set, request, deadline);
        self.await_master(deadline, attempt, |result| result.as_ref().is_err_and(is_not_master))
            .await
    }

    async fn ask_present_master<T: FromReply>(
        &self,
        set: &str,
        request: &request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        let cluster = self.get_cluster(deadline).await?;
        let Some(found) = cluster.sets.iter().find(|found| found.name == set) else {
            let reason = format!("there is no broker set {set:?}");
            return Err(Error::Refused { code: RefusalCode::Invalid, reason });
        };
        let Some(master) = found.master_address() else {
            let server = Server::Broker(set.into());
            return Err(Error::CannotConnect { server, attempts: Vec::new() });
        };
        // The set's shared link leaves the old master as soon as a route names the new one, which
        // may be before the answer comes.
        let context = &self.client.core.context;
        let link = OwnLink::spawn(context, Server::Broker(set.into()), vec![master.into()]);
        link.call_if_up(cluster.catalog_version, request.clone(), deadline).await
    }

    /// Makes a live broker the master of a set that has none.
    ///
    /// Unless the broker certainly holds every committed record this needs `force`, and then the
    /// set loses whatever that broker lacks.
    pub async fn elect_master(&self, set: &str, broker_id: u32, force: bool) -> Result<(), Error> {
        NameKind::BrokerSet.check(set)?;
        let elect = wire::ElectMaster { set: set.into(), broker_id, force };
        self.nameservers().change_once(request::Kind::ElectMaster(elect)).await
    }

    /// Forgets a broker that is not alive. In a set on which a topic has queues, the last in-sync
    /// copy, or one that leaves only suspect ones, needs `force`. What only it holds is given up.
    pub async fn remove_broker(&self, set: &str, broker_id: u32, force: bool) -> Result<(), Error> {
        NameKind::BrokerSet.check(set)?;
        let remove = wire::RemoveBroker { set: set.into(), broker_id, force };
        self.nameservers().change_once(request::Kind::RemoveBroker(remove)).await
    }

    /// Adds a nameserver to the Raft group. It is started with `--join`.
    pub async fn add_nameserver(&self, id: u64, address: &str) -> Result<(), Error> {
        let Ok([address]) = <[String; 1]>::try_from(parse_address_list(address)?) else {
            return Err(Error::invalid("a nameserver has one address"));
        };
        self.change(request::Kind::AddNameserver(wire::AddNameserver { id, address })).await
    }

    /// Takes a nameserver out of the Raft group.
    pub async fn remove_nameserver(&self, id: u64) -> Result<(), Error> {
        self.change(request::Kind::RemoveNameserver(wire::RemoveNameserver { id })).await
    }

    pub(super) async fn change(&self, kind: request::Kind) -> Result<(), Error> {
        self.nameservers().ask::<wire::Done>(kind, self.deadline()).await.map(drop)
    }
}
