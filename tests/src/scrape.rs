//! Asking a server's HTTP listener.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::{DEADLINE, wait_for};

/// The status and the body of `GET path`. Waits for something to listen at `address`.
#[track_caller]
pub fn http_get(address: &str, path: &str) -> (u16, String) {
    let mut stream = wait_for("the HTTP listener", || TcpStream::connect(address).ok());
    stream.set_read_timeout(Some(DEADLINE)).expect("set a time-out");
    let (request, mut answer) =
        (format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n"), String::new());
    stream.write_all(request.as_bytes()).expect("send the request");
    stream.read_to_string(&mut answer).expect("read the answer");
    let (head, body) = answer.split_once("\r\n\r\n").expect("an HTTP answer");
    (head[9..12].parse().expect("a status"), body.into())
}

/// One answer to `/metrics`.
#[derive(Debug)]
pub struct Metrics(String);

impl Metrics {
    /// Scrapes the listener at `address`.
    #[track_caller]
    pub fn scrape(address: &str) -> Self {
        let (status, text) = http_get(address, "/metrics");
        assert_eq!(status, 200, "{text}");
        Self(text)
    }

    /// What an exporter in this process has rendered.
    pub fn from_text(text: String) -> Self {
        Self(text)
    }

    /// All of it.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// The sum of the series of `name` that have at least these labels, if there are any.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let wanted: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        let values = self.0.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let mut parts = series.split(['{', ',', '}']);
            let is_wanted = parts.next() == Some(name)
                && wanted.iter().all(|label| parts.clone().any(|part| part == label));
            is_wanted.then(|| value.parse::<f64>().expect("a number"))
        });
        values.reduce(|sum, value| sum + value)
    }
}
