//! JSON headers, read straight into a [`Command`] with no tree or map between.

use std::fmt;
use std::io::Write;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use super::fields::{Fields, MAX_FIELDS};
use super::{Command, Language};

pub(super) fn read(header: &[u8], command: &mut Command) -> serde_json::Result<()> {
    // Checking all of the text at once is cheaper than checking each string.
    match str::from_utf8(header) {
        Ok(text) => read_from(serde_json::Deserializer::from_str(text), command),
        Err(_) => read_from(serde_json::Deserializer::from_slice(header), command),
    }
}

fn read_from<'a>(
    mut json: serde_json::Deserializer<impl serde_json::de::Read<'a>>,
    command: &mut Command,
) -> serde_json::Result<()> {
    json.deserialize_map(Header(command)).and_then(|()| json.end())
}

pub(super) fn write(command: &Command, out: &mut Vec<u8>) {
    let Command { code, version, opaque, flag, language, remark, fields, .. } = command;
    let quote = |out: &mut Vec<u8>, text: &str| serde_json::to_writer(out, text).expect("it grows");
    // C++ clients need `extFields` even if it is empty.
    out.extend_from_slice(br#"{"extFields":{"#);
    for (at, (name, value)) in fields.iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        quote(out, name);
        out.push(b':');
        quote(out, value);
    }
    out.push(b'}');
    if !remark.is_empty() {
        out.extend_from_slice(br#","remark":"#);
        quote(out, remark);
    }
    let language = language.name();
    write!(out, r#","code":{code},"flag":{flag},"language":"{language}","opaque":{opaque},"version":{version}}}"#)
        .expect("it grows");
}

struct Header<'a>(&'a mut Command);
struct Extension<'a>(&'a mut Fields);
/// Hands a string, a number or a boolean to a function as text, and null as nothing.
struct Scalar<F>(F);

impl<'de> Visitor<'de> for Header<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let command = self.0;
        while let Some(key) = map.next_key()? {
            match key {
                "code" => command.code = map.next_value()?,
                "version" => command.version = map.next_value()?,
                "opaque" => command.opaque = map.next_value()?,
                "flag" => command.flag = map.next_value()?,
                "language" => command.language = map.next_value_seed(Scalar(Language::named))?,
                "remark" => command.remark = map.next_value_seed(Scalar(str::to_owned))?,
                "extFields" => map.next_value_seed(Extension(&mut command.fields))?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Extension<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Extension<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let fields = self.0;
        while let Some(name_end) = map.next_key_seed(Scalar(|name: &str| fields.push_part(name)))? {
            map.next_value_seed(Scalar(|value: &str| fields.push_part(value)))?;
            fields.end_field(name_end);
            if fields.iter().len() > MAX_FIELDS {
                return Err(A::Error::custom("it has too many fields"));
            }
        }
        Ok(())
    }
}

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Scalar<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<T, D::Error> {
        json.deserialize_any(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Scalar<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a whole number or a boolean")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(self.0(&number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(self.0(&number.to_string()))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<T, E> {
        Ok(self.0(if truth { "true" } else { "false" }))
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(self.0(""))
    }
}
