//! What a client knows of the cluster: its nameservers, the masters of its sets, and routes.

mod lookouts;
mod nameservers;
mod replicas;
mod route;
mod routes;

pub(crate) use nameservers::Nameservers;
pub(crate) use replicas::{Replicas, Roster};
pub(crate) use route::{Keys, Masters, Route, Share, is_short_of_copies};
pub(crate) use routes::{RouteWatch, Routes};
