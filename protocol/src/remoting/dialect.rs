//! RocketMQ's bodies, which are JSON except that a key may be a bare number or a bare object.
//!
//! [`read`] gives a plain JSON tree, in which such a key is its JSON text, and [`write()`] turns that
//! back. [`MessageQueue`] is the only object that RocketMQ uses as a key.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
/// Ample for any request of a client's.
const USUAL_VALUES: usize = 200_000;
/// This much text counts as one more value.
const BYTES_PER_VALUE: usize = 128;

/// Why a body cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the body is malformed: {0}")]
pub struct BadBody(String);

/// One queue of a topic on one broker set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    /// The set.
    pub broker_name: String,
    /// Its number there.
    #[serde(deserialize_with = "loose")]
    pub queue_id: i32,
    /// Its topic.
    pub topic: String,
}

impl MessageQueue {
    /// As a key in a tree.
    pub fn key(&self) -> String {
        serde_json::to_string(self).expect("it has only text and a number")
    }
}

/// Reads a body into `T`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, BadBody> {
    parse_up_to(body, USUAL_VALUES)
}

/// As [`parse`], for a body that may hold up to `values` values, such as a list of all topics.
pub fn parse_up_to<T: DeserializeOwned>(body: &[u8], values: usize) -> Result<T, BadBody> {
    let mut reader = Reader { body, at: 0, budget: values, is_in_key: false, has_refs: false };
    let mut tree = reader.value(0)?;
    if reader.peek().is_some() {
        return Err(reader.fault("more follows its end"));
    }
    if reader.has_refs {
        let whole = tree.clone();
        reader.resolve(&mut tree, &whole)?;
    }
    serde_json::from_value(tree).map_err(|error| BadBody(error.to_string()))
}

/// Reads a body into a tree.
pub fn read(body: &[u8]) -> Result<Value, BadBody> {
    parse(body)
}

/// Writes a tree with no whitespace. In the objects under the names in `tables`, a key that is the
/// text of a whole number or of an object goes without quotes.
pub fn write(tree: &Value, tables: &[&str]) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    put(tree, tables, false, &mut out);
    out
}

/// For `#[serde(deserialize_with)]`: a number or a boolean, which some clients put in quotes.
fn loose<'de, D, T>(json: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    match Value::deserialize(json)? {
        Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    }
    .map_err(D::Error::custom)
}

fn put(tree: &Value, tables: &[&str], is_table: bool, out: &mut Vec<u8>) {
    match tree {
        Value::Object(pairs) => {
            out.push(b'{');
            for (at, (key, value)) in pairs.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                let is_bare = |key: Value| key.is_i64() || key.is_object();
                if is_table && serde_json::from_str(key).is_ok_and(is_bare) {
                    out.extend_from_slice(key.as_bytes());
                } else {
                    serde_json::to_writer(&mut *out, key).expect("it grows");
                }
                out.push(b':');
                put(value, tables, tables.contains(&key.as_str()), out);
            }
            out.push(b'}');
        }
        Value::Array(items) => {
            out.push(b'[');
            for (at, item) in items.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                put(item, tables, false, out);
            }
            out.push(b']');
        }
        scalar => serde_json::to_writer(out, scalar).expect("it grows"),
    }
}

struct Reader<'a> {
    body: &'a [u8],
    at: usize,
    /// How many more values may be built.
    budget: usize,
    /// Keys within keys are refused, since each level would double the escapes in their text.
    is_in_key: bool,
    has_refs: bool,
}

impl Reader<'_> {
    fn value(&mut self, depth: usize) -> Result<Value, BadBody> {
        self.spend(1)?;
        match self.peek() {
            _ if depth > MAX_DEPTH => Err(self.fault("it is nested too deeply")),
            Some(b'{') => {
                let mut pairs = Map::new();
                self.list(b'}', |reader| {
                    let key = reader.key(depth + 1)?;
                    reader.has_refs |= key == "$ref";
                    reader.expect(b':')?;
                    pairs.insert(key, reader.value(depth + 1)?);
                    Ok(())
                })?;
                Ok(pairs.into())
            }
            Some(b'[') => {
                let mut items = Vec::new();
                self.list(b']', |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
                Ok(items.into())
            }
            _ => self.scalar(),
        }
    }

    fn list(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), BadBody>,
    ) -> Result<(), BadBody> {
        self.at += 1;
        if self.peek() != Some(close) {
            item(self)?;
            while self.peek() == Some(b',') {
                self.at += 1;
                item(self)?;
            }
        }
        self.expect(close)
    }

    fn key(&mut self, depth: usize) -> Result<String, BadBody> {
        let key = if self.peek() == Some(b'{') && !self.is_in_key {
            self.is_in_key = true;
            let key = self.value(depth)?;
            self.is_in_key = false;
            key
        } else {
            self.scalar()?
        };
        match key {
            Value::String(text) => Ok(text),
            bare => Ok(bare.to_string()),
        }
    }

    /// Finds the end of a string, a number or a word, and leaves its meaning to `serde_json`.
    fn scalar(&mut self) -> Result<Value, BadBody> {
        let rest = &self.body[self.at..];
        let length = if rest.first() == Some(&b'"') {
            let mut end = 1;
            while let Some(byte) = rest.get(end).filter(|byte| **byte != b'"') {
                end += if *byte == b'\\' { 2 } else { 1 };
            }
            rest.len().min(end + 1)
        } else {
            rest.iter().take_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it)).count()
        };
        self.spend(length / BYTES_PER_VALUE)?;
        let value = serde_json::from_slice(&rest[..length]);
        let value = value.map_err(|_| self.fault("there is no valid value"))?;
        self.at += length;
        Ok(value)
    }

    /// Up to release 5.3, an object that occurs again is written as `{"$ref":"$.path[0].to.it"}`.
    /// One that leads nowhere stays as it is.
    fn resolve(&mut self, tree: &mut Value, whole: &Value) -> Result<(), BadBody> {
        if let Some(first) = tree["$ref"].as_str().and_then(|path| follow(path, whole)) {
            self.spend(weight(first))?;
            *tree = first.clone();
            return Ok(());
        }
        match tree {
            Value::Object(pairs) => pairs.values_mut().try_for_each(|it| self.resolve(it, whole)),
            Value::Array(items) => items.iter_mut().try_for_each(|it| self.resolve(it, whole)),
            _ => Ok(()),
        }
    }

    /// The next byte that is not whitespace.
    fn peek(&mut self) -> Option<u8> {
        self.at = self.body.len() - self.body[self.at..].trim_ascii_start().len();
        self.body.get(self.at).copied()
    }

    fn expect(&mut self, byte: u8) -> Result<(), BadBody> {
        if self.peek() != Some(byte) {
            return Err(self.fault(&format!("`{}` is missing", char::from(byte))));
        }
        self.at += 1;
        Ok(())
    }

    fn spend(&mut self, values: usize) -> Result<(), BadBody> {
        let left = self.budget.checked_sub(values);
        self.budget = left.ok_or_else(|| self.fault("it holds too much"))?;
        Ok(())
    }

    fn fault(&self, what: &str) -> BadBody {
        BadBody(format!("{what} at byte {}", self.at))
    }
}

fn follow<'a>(path: &str, whole: &'a Value) -> Option<&'a Value> {
    let (mut found, mut path) = (whole, path.strip_prefix('$')?.chars().peekable());
    while let Some(opener) = path.next() {
        let mut step = String::new();
        while let Some(next) = path.next_if(|next| !".[".contains(*next)) {
            step.push(if next == '\\' { path.next()? } else { next });
        }
        found = match opener {
            '[' => found.get(step.strip_suffix(']')?.parse::<usize>().ok()?)?,
            _ => found.get(step)?,
        };
    }
    Some(found)
}

fn weight(tree: &Value) -> usize {
    1 + match tree {
        Value::Object(pairs) => {
            pairs.iter().map(|(key, value)| key.len() / BYTES_PER_VALUE + weight(value)).sum()
        }
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::String(text) => text.len() / BYTES_PER_VALUE,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const BODY: &str = r#"{"brokerAddrs":{0:"a:1",1:"b\"\\:2"},"offsetTable":{{"brokerName":"a","queueId":3,"topic":"t"}:[-7,1.5,true,null]}}"#;

    #[test]
    fn bare_keys_are_read_and_written_back() {
        let tree = read(BODY.as_bytes()).unwrap();
        let queue = MessageQueue { broker_name: "a".into(), queue_id: 3, topic: "t".into() };
        assert_eq!(tree["brokerAddrs"], json!({"0": "a:1", "1": "b\"\\:2"}));
        assert_eq!(tree["offsetTable"], json!({queue.key(): [-7, 1.5, true, null]}));
        assert_eq!(write(&tree, &["brokerAddrs", "offsetTable"]), BODY.as_bytes());
        assert_eq!(write(&tree, &[]), tree.to_string().as_bytes());
        let spaced = r#" { "topic" : "t", "queueId" : "3" , "brokerName":"a" } "#;
        assert_eq!(parse::<MessageQueue>(spaced.as_bytes()), Ok(queue));
    }

    #[test]
    fn a_users_text_stays_quoted_in_a_table() {
        let tree = json!({"t": {"{\"a\":1},": 1, "cluster": 2}});
        assert_eq!(write(&tree, &["t"]), tree.to_string().as_bytes());
    }

    #[test]
    fn references_are_followed() {
        let body = br#"{"a-b":[{"n":1}],"c":{"$ref":"$.a\\-b[0]"},"d":{"$ref":"$.none"}}"#;
        let expected = json!({"a-b": [{"n": 1}], "c": {"n": 1}, "d": {"$ref": "$.none"}});
        assert_eq!(read(body), Ok(expected));
    }

    #[test]
    fn what_is_malformed_or_too_much_is_refused() {
        for end in 0..BODY.len() {
            assert!(read(&BODY.as_bytes()[..end]).is_err(), "{}", &BODY[..end]);
        }
        let refs = format!(r#"[[{}0]{}]"#, "0,".repeat(999), r#",{"$ref":"$[0]"}"#.repeat(999));
        for (body, cause) in [
            ("{} {}", "more follows its end at byte 3"),
            ("{a:1}", "no valid value at byte 1"),
            ("[1,]", "no valid value at byte 3"),
            ("{{{}:1}:1}", "no valid value at byte 2"),
            (&"[".repeat(100_000), "nested too deeply"),
            (&format!("[{}0]", "0,".repeat(USUAL_VALUES)), "holds too much"),
            (&refs, "holds too much"),
        ] {
            let error = read(body.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
