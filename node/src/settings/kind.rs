//! The kinds of value that a setting can have.

use std::fmt::Display;
use std::ops::{Bound, RangeBounds};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::split_address;

use super::spelling;
use crate::endpoint::is_wildcard;

/// Each is 1024 of the one before, also when written as `KB` or `K`.
const SIZE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
/// Keeps every sum of an instant and a setting far from overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// How a setting's text becomes a `T`, and how `--help` shows its default.
pub struct Kind<T> {
    pub(super) placeholder: String,
    /// What the flag means with no value after it.
    pub(super) bare_flag: Option<&'static str>,
    pub(super) parse: Parse<T>,
    pub(super) show: Box<dyn Fn(&T) -> String>,
}

type Parse<T> = Box<dyn Fn(&str) -> Result<T, String>>;

impl<T: 'static> Kind<T> {
    /// A kind of one's own. An error from `parse` quotes the text and says what is allowed. An
    /// empty string from `show` leaves the default out of `--help`.
    pub fn new(
        placeholder: impl Into<String>,
        parse: impl Fn(&str) -> Result<T, String> + 'static,
        show: impl Fn(&T) -> String + 'static,
    ) -> Self {
        let placeholder = placeholder.into();
        Self { placeholder, bare_flag: None, parse: Box::new(parse), show: Box::new(show) }
    }

    /// A whole number within `range`.
    pub fn number(range: impl RangeBounds<T> + 'static) -> Self
    where
        T: FromStr + Display + PartialOrd,
    {
        let parse = |text: &str| {
            text.trim().parse().map_err(|_| format!("{text:?} is not a whole number in range"))
        };
        Self::new("N", parse, T::to_string).within(range)
    }

    /// Bytes within `range`: `4MiB`, `16KB` or a plain number. `KB` means `KiB`, and so on.
    pub fn size(range: impl RangeBounds<T> + 'static) -> Self
    where
        T: TryFrom<u64> + TryInto<u64> + Copy + PartialOrd,
    {
        let parse = |text: &str| {
            parse_size(text).and_then(|bytes| T::try_from(bytes).ok()).ok_or_else(|| {
                format!(
                    "{text:?} is not a size; write a whole number of bytes, or 16KB, 4MiB, 1GiB"
                )
            })
        };
        let show = |size: &T| (*size).try_into().map(show_size).unwrap_or_default();
        Self::new("SIZE", parse, show).within(range)
    }

    /// One of a few words, in either case.
    pub fn one_of(choices: &'static [(&'static str, T)]) -> Self
    where
        T: Clone + PartialEq,
    {
        let words = move || choices.iter().map(|(word, _)| *word);
        let parse = move |text: &str| {
            let choice = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
            choice.map(|(_, value)| value.clone()).ok_or_else(|| {
                let guess = spelling::nearest(text, words());
                let guess = guess.map(|word| format!("; did you mean {word}?")).unwrap_or_default();
                format!("{text:?} is not one of {}{guess}", words().collect::<Vec<_>>().join(", "))
            })
        };
        let show = move |value: &T| {
            let choice = choices.iter().find(|(_, choice)| choice == value);
            choice.map(|(word, _)| word.to_string()).unwrap_or_default()
        };
        Self::new(words().collect::<Vec<_>>().join("|"), parse, show)
    }

    /// This kind for a setting that may be left unset.
    pub fn optional(self) -> Kind<Option<T>> {
        let Self { placeholder, parse, show, .. } = self;
        let show = move |value: &Option<T>| value.as_ref().map(&show).unwrap_or_default();
        Kind::new(placeholder, move |text| parse(text).map(Some), show)
    }

    /// One or more of this kind, as a TOML array or separated by `,` or `;`.
    pub fn list(self) -> Kind<Vec<T>> {
        self.list_split_at(&[',', ';'])
    }

    /// The same, and a space separates too.
    pub fn words(self) -> Kind<Vec<T>> {
        self.list_split_at(&[',', ';', ' '])
    }

    fn list_split_at(self, separators: &'static [char]) -> Kind<Vec<T>> {
        let Self { placeholder, parse, show, .. } = self;
        let parse = move |text: &str| {
            let items = text.split(separators).map(str::trim).filter(|item| !item.is_empty());
            let items = items.map(&parse).collect::<Result<Vec<T>, _>>()?;
            if items.is_empty() { Err("the list is empty".into()) } else { Ok(items) }
        };
        let show = move |items: &Vec<T>| items.iter().map(&show).collect::<Vec<_>>().join(",");
        Kind::new(placeholder + ",...", parse, show)
    }

    fn within(self, range: impl RangeBounds<T> + 'static) -> Self
    where
        T: PartialOrd,
    {
        let Self { placeholder, parse, show, .. } = self;
        let describe = |bound: Bound<&T>, included, excluded| match bound {
            Bound::Included(limit) => Some(format!("{included} {}", show(limit))),
            Bound::Excluded(limit) => Some(format!("{excluded} {}", show(limit))),
            Bound::Unbounded => None,
        };
        let limits = [
            describe(range.start_bound(), "at least", "above"),
            describe(range.end_bound(), "at most", "below"),
        ];
        let limits = limits.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let parse = move |text: &str| match parse(text)? {
            value if range.contains(&value) => Ok(value),
            _ => Err(format!("{text:?} is out of range; it must be {limits}")),
        };
        Self::new(placeholder, parse, show)
    }
}

impl Kind<bool> {
    /// `true` or `false`. The flag alone means `true`.
    pub fn boolean() -> Self {
        Self { bare_flag: Some("true"), ..Self::one_of(&[("true", true), ("false", false)]) }
    }
}

impl Kind<Duration> {
    /// A time with its unit, within `range`: `500ms`, `72h`, `3d`.
    pub fn duration(range: impl RangeBounds<Duration> + 'static) -> Self {
        let parse = |text: &str| {
            humantime::parse_duration(text.trim()).map_err(|_| {
                format!("{text:?} is not a duration; write it with its unit: 500ms, 30s, 72h, 3d")
            })
        };
        let show = |span: &Duration| match span.as_secs() {
            seconds if seconds > 0 && seconds % 3600 == 0 => format!("{}h", seconds / 3600),
            _ => humantime::format_duration(*span).to_string(),
        };
        Self::new("DURATION", parse, show).within(range).within(..=LONGEST_DURATION)
    }
}

impl Kind<String> {
    /// `HOST:PORT` to bind.
    pub fn address() -> Self {
        Self::text("HOST:PORT", |text| split_address(text).map(drop).map_err(|e| e.to_string()))
    }

    /// `HOST:PORT` to connect to, so neither a wildcard nor port 0.
    pub fn reachable_address() -> Self {
        Self::text("HOST:PORT", |text| match split_address(text).map_err(|e| e.to_string())? {
            (_, 1..) if !is_wildcard(text) => Ok(()),
            _ => Err(format!("nobody can connect to {text:?}; name one host and a port above 0")),
        })
    }

    /// The name of a cluster or a broker set.
    pub fn name(kind: NameKind) -> Self {
        Self::text("NAME", move |text| kind.check(text).map_err(|error| error.to_string()))
    }

    fn text(placeholder: &str, check: impl Fn(&str) -> Result<(), String> + 'static) -> Self {
        let parse = move |text: &str| check(text.trim()).map(|()| text.trim().into());
        Self::new(placeholder, parse, String::clone)
    }
}

impl Kind<PathBuf> {
    /// The path of a folder.
    pub fn folder() -> Self {
        Self::path("DIR")
    }

    /// The path of a file.
    pub fn file() -> Self {
        Self::path("FILE")
    }

    fn path(placeholder: &str) -> Self {
        let parse = |text: &str| {
            if text.is_empty() { Err("the path is empty".into()) } else { Ok(text.into()) }
        };
        Self::new(placeholder, parse, |path: &PathBuf| path.display().to_string())
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = match unit.trim_start().to_ascii_uppercase().as_bytes() {
        b"" | b"B" => 0,
        [prefix] | [prefix, b'B'] | [prefix, b'I', b'B'] => {
            1 + b"KMGT".iter().position(|known| known == prefix)?
        }
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

fn show_size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    let power = power.min(SIZE_UNITS.len() - 1);
    format!("{}{}", bytes >> (10 * power), SIZE_UNITS[power])
}
