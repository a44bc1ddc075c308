//! Another product's settings files, which a server translates into its own settings.
//!
//! The translation runs last, when the server's own keys in that file, the variables and the flags
//! have been applied. So it sees what they decided, and it cannot override them.

use std::collections::HashMap;
use std::path::Path;

use super::file::SettingsFile;
use super::{Assignment, Property, Settings, SettingsError, properties};

/// How a server reads another product's files, which are in Java's properties syntax.
pub struct Dialect<C> {
    /// What `--help` says of `-c`.
    pub help: &'static str,
    /// Whether that product has this key.
    pub has_key: fn(&str) -> bool,
    /// Turns its keys into settings.
    pub translate: fn(&mut Translation<'_, C>) -> Result<(), SettingsError>,
}

impl<C> Dialect<C> {
    /// The properties of `file`, if its name or else one of its keys says that it is such a file.
    pub(super) fn read(
        &self,
        path: &Path,
        file: &SettingsFile,
    ) -> Result<Option<Vec<Property>>, SettingsError> {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => Ok(None),
            Some("conf" | "properties") => properties::parse(file).map(Some),
            _ => Ok(properties::parse(file)
                .ok()
                .filter(|all| all.iter().any(|property| (self.has_key)(property.key())))),
        }
    }
}

/// What is left of a file once the server's own keys are taken out.
pub(super) struct ForeignFile {
    name: String,
    properties: Vec<Property>,
}

/// A file that is being translated, and the settings so far.
pub struct Translation<'a, C> {
    settings: &'a mut Settings<C>,
    file: ForeignFile,
}

impl<C: 'static> Settings<C> {
    /// Parts the server's own keys from the others. Of a key that is repeated, the last counts.
    pub(super) fn split_own(
        &mut self,
        name: String,
        all: Vec<Property>,
    ) -> Result<(Vec<Assignment>, ForeignFile), SettingsError> {
        let last: HashMap<_, _> = all.iter().map(|property| (property.key(), property)).collect();
        let (mut own, mut properties) = (Vec::new(), Vec::new());
        for property in &all {
            let (key, origin) = (property.key(), property.origin());
            if !std::ptr::eq(property, last[key]) {
                if property.raw_value() != last[key].raw_value() && property.label() == key {
                    let warning = format!("{origin}: `{key}` is set again below, and that counts");
                    self.loaded.warnings.push(warning);
                }
            } else if self.keys().any(|own| own == key) {
                own.push(Assignment { key: key.into(), value: property.value()?.into(), origin });
            } else {
                properties.push(property.clone());
            }
        }
        Ok((own, ForeignFile { name, properties }))
    }

    pub(super) fn translate(&mut self, file: ForeignFile) -> Result<(), SettingsError> {
        let Some(Dialect { translate, .. }) = self.dialect else { return Ok(()) };
        translate(&mut Translation { settings: self, file })
    }
}

impl<C: 'static> Translation<'_, C> {
    /// The file's path, fit for a message.
    pub fn file_name(&self) -> &str {
        &self.file.name
    }

    /// The keys that nobody has taken, in the order of their lines.
    pub fn rest(&self) -> &[Property] {
        &self.file.properties
    }

    /// Looks at a key. One with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<Property> {
        self.rest().iter().find(|it| it.key() == key && !it.raw_value().is_empty()).cloned()
    }

    /// The same, and takes it out of the [`rest`](Self::rest).
    pub fn take(&mut self, key: &str) -> Option<Property> {
        self.get(key).inspect(|_| self.file.properties.retain(|it| it.key() != key))
    }

    /// The server's own keys.
    pub fn own_keys(&self) -> impl Iterator<Item = &'static str> {
        self.settings.keys()
    }

    /// Whether `setting` was given under its own name, by a flag, a variable or the file.
    pub fn is_given(&self, setting: &str) -> bool {
        self.settings.given.contains(setting)
    }

    /// Checks `value`, which comes of `source`, and gives it to `setting` unless that
    /// [is given](Self::is_given).
    pub fn set(
        &mut self,
        setting: &'static str,
        value: &str,
        source: &Property,
    ) -> Result<(), SettingsError> {
        let (key, applies) = (source.key(), !self.is_given(setting));
        let declared = self.settings.declared.iter().find(|(declared, _)| *declared == setting);
        let (_, set) = declared.expect("a translation sets only what is declared");
        set(applies.then_some(&mut self.settings.loaded), value)
            .map_err(|problem| source.error(format!("bad value for `{key}`: {problem}")))?;
        if applies {
            self.settings.translated.insert(setting, format!("`{key}` ({})", source.origin()));
        }
        Ok(())
    }

    /// The configuration so far.
    pub fn config(&mut self) -> &mut C {
        &mut self.settings.loaded.config
    }

    /// Has a warning logged at the start.
    pub fn warn(&mut self, warning: String) {
        self.settings.loaded.warnings.push(warning);
    }
}
