//! The `--guarantee` flag of the commands that send.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::enum_variant_names, reason = "they are the flag's values")]
pub enum Guarantee {
    /// Never send again what may have been stored
    AtMostOnce,
    /// Send it again, to another set if need be, which may store it twice
    #[default]
    AtLeastOnce,
    /// Send it again to the same set only, which stores it once
    ExactlyOnce,
}

impl From<Guarantee> for apogeemq_client::Guarantee {
    fn from(guarantee: Guarantee) -> Self {
        match guarantee {
            Guarantee::AtMostOnce => Self::AtMostOnce,
            Guarantee::AtLeastOnce => Self::AtLeastOnce,
            Guarantee::ExactlyOnce => Self::ExactlyOnce,
        }
    }
}
