//! The flags that name bindings, and how bindings are shown.

use apogeemq_client::Binding;
use apogeemq_protocol::routing::MAX_KEY_BYTES;
use serde::Serialize;

#[derive(Debug, clap::Args)]
pub struct BindingFlags {
    /// A binding for the messages whose tag is this; may be repeated
    #[arg(long, value_name = "KEY", value_parser = key)]
    direct: Vec<String>,
    /// A binding for the tags that fit these words between dots, of which * stands for one word
    /// and # for none or more; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = key)]
    pattern: Vec<String>,
    /// A binding for every message
    #[arg(long)]
    fanout: bool,
    /// A property that messages must have, with this value or any. Repeats make one binding
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = header)]
    header: Vec<(String, Option<String>)>,
    /// Let one --header be enough, rather than all
    #[arg(long, requires = "header")]
    any: bool,
}

impl BindingFlags {
    /// Empty if no flag is given.
    pub fn bindings(&self) -> Vec<Binding> {
        let test = if self.any { Binding::AnyHeader } else { Binding::AllHeaders };
        (self.direct.iter().map(Binding::direct))
            .chain(self.pattern.iter().map(Binding::topic))
            .chain(self.fanout.then_some(Binding::Fanout))
            .chain((!self.header.is_empty()).then(|| test(self.header.clone())))
            .collect()
    }
}

fn key(text: &str) -> Result<String, String> {
    match text.len() {
        ..=MAX_KEY_BYTES => Ok(text.into()),
        bytes => Err(format!("it has {bytes} bytes but the limit is {MAX_KEY_BYTES}")),
    }
}

fn header(text: &str) -> Result<(String, Option<String>), &'static str> {
    match text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))) {
        ("", _) => Err("write NAME or NAME=VALUE, such as format=pdf"),
        (name, value) => Ok((name.into(), value.map(String::from))),
    }
}

#[derive(Serialize)]
pub struct ShownBinding {
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<ShownHeader>,
    #[serde(skip)]
    pub text: String,
}

#[derive(Serialize)]
struct ShownHeader {
    name: String,
    value: Option<String>,
}

impl From<Binding> for ShownBinding {
    fn from(binding: Binding) -> Self {
        let text = binding.to_string();
        let (kind, key, headers) = match binding {
            Binding::Direct(key) => ("direct", Some(key), Vec::new()),
            Binding::Topic(pattern) => ("topic", Some(pattern), Vec::new()),
            Binding::Fanout => ("fanout", None, Vec::new()),
            Binding::AllHeaders(headers) => ("all_headers", None, headers),
            Binding::AnyHeader(headers) => ("any_header", None, headers),
            _ => ("unknown", None, Vec::new()),
        };
        let headers = headers.into_iter().map(|(name, value)| ShownHeader { name, value });
        Self { kind, key, headers: headers.collect(), text }
    }
}
