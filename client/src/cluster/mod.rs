//! What a client knows of the cluster: its nameservers, the masters of its sets, and routes.

mod nameservers;
mod route;
mod routes;

pub(crate) use nameservers::Nameservers;
pub(crate) use route::{Masters, Route, Share, is_short_of_copies};
pub(crate) use routes::{RouteWatch, Routes};
