//! Keys that keep somebody out. The broker starts only if its own settings do as much.

use apogeemq_node::{AuthMode, Property, TlsMode};

use super::{Conf, Outcome, number, switched_on};

/// The bits of `brokerPermission` for reading and for writing.
const READ_AND_WRITE: u32 = 4 | 2;

pub(super) fn check(conf: &mut Conf<'_>) -> Outcome {
    logins(conf)?;
    users(conf)?;
    restrictions(conf)?;
    tls(conf)
}

fn refuse(property: &Property, reason: &str) -> Outcome {
    Err(property.error(format!("`{}` cannot be honoured: {reason}", property.key())))
}

fn logins(conf: &mut Conf<'_>) -> Outcome {
    let mut demands = Vec::new();
    for key in ["aclEnable", "authenticationEnabled", "authorizationEnabled"] {
        demands.extend(switched_on(conf, key)?);
    }
    demands.extend(conf.get("innerClientAuthenticationCredentials"));
    let Some(demand) = demands.first() else { return Ok(()) };
    let auth = &conf.config().auth;
    if auth.cluster_secret_file.is_none() {
        let reason = "anyone could connect. Set `cluster_secret_file` on every server, and create \
                      the users with `apogee user create`";
        return refuse(demand, reason);
    }
    if auth.mode.unwrap_or_default() != AuthMode::Required {
        return refuse(demand, "`auth_mode` lets in those who do not log in; make it `required`");
    }
    conf.warn(format!(
        "{}: for `{}`, clients are checked against the users of `apogee user list`; RocketMQ's \
         accounts, such as those in plain_acl.yml, are not read",
        demand.origin(),
        demand.key()
    ));
    Ok(())
}

fn users(conf: &mut Conf<'_>) -> Outcome {
    let migration = switched_on(conf, "migrateAuthFromV1Enabled")?;
    if let Some(source) = conf.get("initAuthenticationUser").or(migration) {
        let reason = "no user is created from a file. Create it with `apogee user create`, and \
                      remove this line";
        return refuse(&source, reason);
    }
    for stage in ["authentication", "authorization"] {
        for part in ["Provider", "MetadataProvider", "Strategy"] {
            if let Some(class) = conf.get(&format!("{stage}{part}"))
                && !class.raw_value().starts_with("org.apache.rocketmq.")
            {
                let reason = "a Java class of your own cannot be run. Give users their rights \
                              with `apogee user`, and remove this line";
                return refuse(&class, reason);
            }
        }
    }
    Ok(())
}

fn restrictions(conf: &mut Conf<'_>) -> Outcome {
    let reason = "this broker would serve what it forbids. Limit users' rights with `apogee user` \
                  instead, and remove this line";
    if let Some(permission) = conf.take("brokerPermission")
        && number::<u32>(&permission)? & READ_AND_WRITE != READ_AND_WRITE
    {
        return refuse(&permission, reason);
    }
    for key in ["rejectTransactionMessage", "rejectPullConsumerEnable"] {
        if let Some(switch) = switched_on(conf, key)? {
            return refuse(&switch, reason);
        }
    }
    Ok(())
}

/// RocketMQ reads `tls.*` from the JVM's flags and another file, but whoever put them here wants them.
fn tls(conf: &mut Conf<'_>) -> Outcome {
    let tls = &conf.config().tls;
    let mode = tls.certificate.as_ref().map(|_| tls.mode.unwrap_or_default());
    let keys = conf.rest().iter().filter(|it| it.key() == "useTLS" || it.key().starts_with("tls."));
    for property in keys.cloned().collect::<Vec<_>>() {
        let value = property.raw_value().to_ascii_lowercase();
        let (needed, word) = match (property.key(), value.as_str()) {
            (_, "" | "false" | "none" | "disabled") | ("tls.test.mode.enable", _) => continue,
            ("tls.protocols" | "tls.ciphers", _) => {
                return refuse(
                    &property,
                    "TLS 1.2 and 1.3 are offered with a fixed set of ciphers",
                );
            }
            ("tls.server.mode", "permissive") | ("tls.server.need.client.auth", "optional") => {
                (TlsMode::Permissive, "permissive")
            }
            ("tls.server.mode", _) => (TlsMode::Required, "required"),
            ("tls.server.need.client.auth" | "tls.server.authClient", _) => {
                (TlsMode::Mutual, "mutual")
            }
            ("useTLS" | "tls.enable", _) => (TlsMode::Preferred, "preferred"),
            _ => (TlsMode::Permissive, "permissive"),
        };
        if mode < Some(needed) {
            return Err(property.error(format!(
                "`{}` cannot be honoured: it needs `tls_cert`, `tls_key` and `tls_ca`, and a \
                 `tls_mode` of at least `{word}`",
                property.label()
            )));
        }
        // The others name files and passwords, which go unused.
        if needed > TlsMode::Permissive {
            conf.take(property.key());
        }
    }
    Ok(())
}
