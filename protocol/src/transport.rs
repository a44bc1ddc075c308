//! The seam between the product and the network, so that a test can supply another network.

use std::fmt::Debug;
use std::io;
use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite};

/// A reliable, ordered byte stream.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// An open connection.
pub type Stream = Box<dyn Duplex>;

/// A network operation in progress.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// Opens connections.
pub trait Dialer: Debug + Send + Sync {
    /// Connects to `HOST:PORT`, resolving the host anew.
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream>;
}

/// Text that is not `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address; write HOST:PORT, such as 127.0.0.1:9876 or [::1]:9876")]
pub struct InvalidAddress(String);

/// Splits `HOST:PORT`, where the host is a name, an IPv4 address or a bracketed IPv6 address.
pub fn split_address(address: &str) -> Result<(&str, u16), InvalidAddress> {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'))
    {
        Some(literal) => literal.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        }
    };
    address
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host, port.parse().ok()?)))
        .filter(|(host, _)| is_host(host))
        .ok_or_else(|| InvalidAddress(address.into()))
}

/// Parses one or more addresses that are separated by `,` or `;`.
pub fn parse_address_list(list: &str) -> Result<Vec<String>, InvalidAddress> {
    let addresses = list.split([',', ';']).map(str::trim).filter(|address| !address.is_empty());
    let addresses: Vec<String> = addresses
        .map(|address| split_address(address).map(|_| address.into()))
        .collect::<Result<_, _>>()?;
    if addresses.is_empty() { Err(InvalidAddress(list.into())) } else { Ok(addresses) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_either_separator() {
        assert_eq!(
            parse_address_list("a:1; [::1]:2,10.0.0.1:3;").unwrap(),
            ["a:1", "[::1]:2", "10.0.0.1:3"]
        );
        for bad in ["", ";", "a", "a:", ":1", "a:65536", "::1:2", "http://a:1", "a b:1"] {
            assert!(parse_address_list(bad).is_err(), "{bad}");
        }
    }
}
