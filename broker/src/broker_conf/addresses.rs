//! Where a broker listens and what it is called, with RocketMQ's defaults for both.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use apogeemq_node::{Property, SettingsError};
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::split_address;

use super::{Conf, Outcome, number, rename, switched_on};

const DEFAULT_PORT: u16 = 10911;
const DEFAULT_METRICS_PORT: u16 = 5557;
/// RocketMQ's clients work out the VIP port themselves, as this much below the advertised one.
const VIP_DISTANCE: u16 = 2;

pub(super) fn translate(conf: &mut Conf<'_>) -> Outcome {
    let public = take_host(conf, "brokerIP1")?;
    // Java's wildcard covers IPv6 too.
    let is_v6 = public.as_ref().is_some_and(|(host, _)| host.starts_with('['));
    let bound = take_host(conf, "bindAddress")?.map(|(host, _)| host);
    let bound = bound.filter(|host| host != "0.0.0.0");
    let bound = bound.unwrap_or_else(|| if is_v6 { "[::]" } else { "0.0.0.0" }.into());
    let port = conf.take("listenPort").map_or(Ok(DEFAULT_PORT), |port| number(&port))?;
    if !conf.is_given("listen") {
        conf.config().listen = format!("{bound}:{port}");
    }

    // The rest follows the address that won.
    let listen = conf.config().listen.clone();
    let (bound, port) = split_address(&listen).expect("its parts have been checked");
    if let Some((host, source)) = public {
        if !conf.is_given("advertise") {
            conf.set("advertise", &format!("{host}:{port}"), &source)?;
        }
    } else if !conf.is_given("advertise") && is_wildcard(bound) {
        let guess = best_address(&local_addresses());
        conf.config().advertise = Some(format!("{guess}:{port}"));
        conf.warn(format!(
            "{} has no `brokerIP1`, so clients are sent to {guess}, which is a guess",
            conf.file_name()
        ));
    }
    if !conf.is_given("vip_port") {
        conf.config().vip_port = port.checked_sub(VIP_DISTANCE).filter(|&port| port > 0);
    }
    metrics(conf, bound)?;
    name(conf)?;
    nameservers(conf)
}

/// A host as it is written before `:PORT`.
fn take_host(conf: &mut Conf<'_>, key: &str) -> Outcome<Option<(String, Property)>> {
    let Some(source) = conf.take(key) else { return Ok(None) };
    let value = source.value()?;
    let host = if value.contains(':') { format!("[{value}]") } else { value.into() };
    if split_address(&format!("{host}:1")).is_err() {
        return Err(source.error(format!(
            "bad value for `{key}`: {value:?} is not one IP address or host name, without a port"
        )));
    }
    Ok(Some((host, source)))
}

fn is_wildcard(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

/// Leaves out tunnels, and bridges such as Docker's, which other machines cannot reach.
fn local_addresses() -> Vec<Ipv4Addr> {
    let is_bridge = |name| Path::new("/sys/class/net").join(name).join("bridge").exists();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces
        .filter(|it| it.is_oper_up() && !it.is_p2p() && !is_bridge(it.name.clone()))
        .filter_map(|interface| match interface.ip() {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        })
        .collect()
}

/// Like RocketMQ, prefers a public address to a private one.
pub(super) fn best_address(addresses: &[Ipv4Addr]) -> Ipv4Addr {
    let usable = addresses.iter().copied().filter(|ip| !ip.is_loopback() && !ip.is_link_local());
    usable.min_by_key(Ipv4Addr::is_private).unwrap_or(Ipv4Addr::LOCALHOST)
}

fn metrics(conf: &mut Conf<'_>, bound: &str) -> Outcome {
    let exporter = conf.get("metricsExporterType");
    let Some(exporter) = exporter.filter(|it| it.raw_value().eq_ignore_ascii_case("PROM")) else {
        return Ok(());
    };
    conf.take(exporter.key());
    let host = take_host(conf, "metricsPromExporterHost")?.map_or(bound.into(), |(host, _)| host);
    let port = conf.take("metricsPromExporterPort");
    let port = port.map_or(Ok(DEFAULT_METRICS_PORT), |port| number(&port))?;
    conf.set("http", &format!("{host}:{port}"), &exporter)
}

fn name(conf: &mut Conf<'_>) -> Outcome {
    if rename(conf, "brokerName", "name")?.is_some() || conf.is_given("name") {
        return Ok(());
    }
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    NameKind::BrokerSet.check(&host).map_err(|error| SettingsError::Source {
        origin: conf.file_name().into(),
        problem: format!("add `brokerName`, since the host's name will not do: {error}"),
    })?;
    conf.config().name = host;
    Ok(())
}

fn nameservers(conf: &mut Conf<'_>) -> Outcome {
    for key in ["fetchNamesrvAddrByAddressServer", "fetchNameSrvAddrByDnsLookup"] {
        let Some(switch) = switched_on(conf, key)? else { continue };
        let advice = format!("`{key}` is not supported, and the nameservers' list is fixed");
        if conf.get("namesrvAddr").is_none() && !conf.is_given("nameservers") {
            return Err(switch.error(advice + "; put it in `namesrvAddr`"));
        }
        conf.warn(format!("{}: {advice}", switch.origin()));
    }
    Ok(())
}
