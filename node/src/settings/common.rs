//! The settings that both servers have.

use std::path::PathBuf;

use apogeemq_protocol::names::NameKind;

use super::{Kind, Settings};
use crate::{AuthMode, AuthSettings, TlsMode, TlsSettings};

/// The default of the `cluster` setting.
pub const DEFAULT_CLUSTER: &str = "DefaultCluster";

/// Where a configuration keeps the settings that both servers have.
#[derive(Debug)]
pub struct Common<'a> {
    /// The address to bind.
    pub listen: &'a mut String,
    /// The address to give to others.
    pub advertise: &'a mut Option<String>,
    /// The data folder.
    pub data_dir: &'a mut PathBuf,
    /// The name of the cluster.
    pub cluster: &'a mut String,
    /// The limit on open connections.
    pub max_connections: &'a mut usize,
    /// Its certificates, and what it insists on.
    pub tls: &'a mut TlsSettings,
    /// Whom it lets in.
    pub auth: &'a mut AuthSettings,
}

impl<C: 'static> Settings<C> {
    /// Declares the settings that both servers have.
    pub fn common(self, fields: fn(&mut C) -> Common<'_>) -> Self {
        let advertise = "The address at which others reach this server, if not the bound one";
        let (cluster, connections) = (Kind::name(NameKind::Cluster), Kind::number(1..=1 << 24));
        let file = || Kind::file().optional();
        let modes = Kind::one_of(&[
            ("permissive", TlsMode::Permissive),
            ("preferred", TlsMode::Preferred),
            ("required", TlsMode::Required),
            ("mutual", TlsMode::Mutual),
        ])
        .optional();
        self.add("listen", "The address to bind", Kind::address(), move |c| fields(c).listen)
            .add("advertise", advertise, Kind::reachable_address().optional(), move |c| {
                fields(c).advertise
            })
            .add("data_dir", "The data folder", Kind::folder(), move |c| fields(c).data_dir)
            .add("cluster", "The name of the cluster", cluster, move |c| fields(c).cluster)
            .add("max_connections", "The most connections at one time", connections, move |c| {
                fields(c).max_connections
            })
            .add("tls_cert", "The server's certificate, as PEM", file(), move |c| {
                &mut fields(c).tls.certificate
            })
            .add("tls_key", "That certificate's private key", file(), move |c| {
                &mut fields(c).tls.key
            })
            .add(
                "tls_ca",
                "The authorities that others' certificates must come from",
                file(),
                move |c| &mut fields(c).tls.authority,
            )
            .add(
                "tls_mode",
                "How much a server with a certificate insists on [default: required]",
                modes,
                move |c| &mut fields(c).tls.mode,
            )
            .add(
                "cluster_secret_file",
                "A file with the secret that all servers share, which turns authentication on",
                file(),
                move |c| &mut fields(c).auth.cluster_secret_file,
            )
            .add(
                "auth_mode",
                "Whether a server with that secret lets in those who do not log in [default: required]",
                Kind::one_of(&[("permissive", AuthMode::Permissive), ("required", AuthMode::Required)]).optional(),
                move |c| &mut fields(c).auth.mode,
            )
            .check(move |config| {
                let Common { listen, advertise, tls, auth, .. } = fields(config);
                tls.files()?;
                auth.check()?;
                let advertised = crate::endpoint::advertised(listen, advertise.as_deref());
                advertised.map(drop).map_err(|error| error.to_string())
            })
    }
}
