//! Users, rights and limits, against real nameservers and brokers.

#[cfg(target_os = "linux")]
mod audit;
mod backups;
mod limits;
mod replies;
mod servers;
mod table;
mod users;

use std::path::PathBuf;

use apogeemq_client::admin::{Right, UserOptions};
use apogeemq_client::{Client, ClientBuilder, Credentials, Message, RefusalCode, Secret};
use apogeemq_tests::{Cluster, ClusterBuilder, DEADLINE, Program, wait_until, within_deadline};

const CLUSTER_SECRET: &str = "the secret of the whole cluster";

/// A cluster with authentication, and a folder for secrets.
struct Guarded {
    cluster: Cluster,
    folder: tempfile::TempDir,
}

fn secret_of(user: &str) -> Secret {
    if user == "cluster" { CLUSTER_SECRET.into() } else { format!("hush-hush-{user}").into() }
}

impl Guarded {
    fn start() -> Self {
        Self::start_as(Cluster::builder())
    }

    fn start_as(shape: ClusterBuilder) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("cluster");
        std::fs::write(&file, format!("{CLUSTER_SECRET}\n")).unwrap();
        let flags = ["--cluster-secret-file", file.to_str().unwrap()];
        Self { cluster: shape.nameserver_flags(flags).broker_flags(flags).start(), folder }
    }

    fn secret_file(&self, user: &str) -> PathBuf {
        self.folder.path().join(user)
    }

    /// A command that runs in the folder of secrets, as the user whose secret is there.
    fn apogee(&self, user: &str, line: &str) -> Program {
        let login = ["--user", user, "--secret-file", user];
        self.cluster.apogee(line.split(' ')).args(login).current_dir(self.folder.path())
    }

    fn client(&self, user: &str) -> ClientBuilder {
        let credentials = Credentials::new(user, secret_of(user));
        Client::builder(self.cluster.addresses()).timeout(DEADLINE).credentials(credentials)
    }

    async fn connect(&self, user: &str) -> Client {
        self.client(user).connect().await.unwrap()
    }

    /// Creates a user with its [`secret_of`].
    async fn create(&self, user: &str, options: UserOptions) {
        let admin = self.connect("cluster").await.admin();
        admin.create_user(user, &options.secret(&secret_of(user))).await.unwrap();
    }
}

fn with(rights: impl IntoIterator<Item = Right>) -> UserOptions {
    rights.into_iter().fold(UserOptions::new(), UserOptions::grant)
}
