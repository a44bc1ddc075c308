//! Giving the declared settings their values, from the file, the variables and the flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ArgMatches;

use super::file::SettingsFile;
use super::foreign::ForeignFile;
use super::{Assignment, CONFIG_FLAG, Loaded, Settings, SettingsError, spelling, toml_file};

impl<C: 'static> Settings<C> {
    /// Reads the command line, which begins with the program's name, the variables and the file.
    /// A value is checked even if another source overrides it.
    pub fn load(
        mut self,
        arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Loaded<C>, SettingsError> {
        let flags = self.command.try_get_matches_from_mut(arguments)?;
        let (mut assignments, foreign) = match flags.get_one::<PathBuf>(CONFIG_FLAG) {
            Some(path) => self.read(path)?,
            None => (Vec::new(), None),
        };
        assignments.extend(self.variables(&variable)?);
        assignments.extend(self.flags(&flags));
        for Assignment { key, value, origin } in assignments {
            self.assign(&key, &value)
                .map_err(|problem| SettingsError::Source { origin, problem })?;
            self.given.insert(key);
        }
        if let Some(file) = foreign {
            self.translate(file)?;
        }
        self.fall_back(variable)?;
        for check in std::mem::take(&mut self.checks) {
            check(&mut self.loaded.config).map_err(|problem| self.conflict(problem))?;
        }
        Ok(self.loaded)
    }

    fn read(
        &mut self,
        path: &Path,
    ) -> Result<(Vec<Assignment>, Option<ForeignFile>), SettingsError> {
        let file = SettingsFile::read(path)?;
        match self.dialect.as_ref().map_or(Ok(None), |dialect| dialect.read(path, &file))? {
            Some(all) => self.split_own(file.name, all).map(|(own, rest)| (own, Some(rest))),
            None => Ok((toml_file::parse(&file)?, None)),
        }
    }

    fn fall_back(
        &mut self,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<(), SettingsError> {
        for (key, name) in std::mem::take(&mut self.fallbacks) {
            let is_set = self.given.contains(key) || self.translated.contains_key(key);
            if let Some(value) = variable(name).filter(|value| !is_set && !value.is_empty()) {
                self.assign(key, &value.to_string_lossy())
                    .map_err(|problem| SettingsError::Source { origin: name.into(), problem })?;
            }
        }
        Ok(())
    }

    /// Adds where each setting that `problem` names came from, if it was written under another name.
    fn conflict(&self, problem: String) -> SettingsError {
        let named = self.translated.iter().filter(|(key, _)| problem.contains(&format!("`{key}`")));
        let sources = named.map(|(key, source)| format!("; `{key}` comes from {source}"));
        SettingsError::Conflict(sources.fold(problem.clone(), |text, source| text + &source))
    }

    /// A warning for each of these variables that looks meant as a setting, but is none.
    pub(crate) fn misspelt(&self, variables: impl Iterator<Item = String>) -> Vec<String> {
        let doubts = variables.filter_map(|name| {
            let key = name.strip_prefix("APOGEE_")?;
            let meant = spelling::nearest(key, self.keys())?.to_uppercase();
            // Kubernetes sets such variables for a service named `apogee-…`.
            let is_invented = key.contains("PORT") || key.contains("SERVICE_");
            // The command line's, which a shell or a container that runs both will have.
            let is_a_clients = ["USER", "SECRET", "SECRET_FILE"].contains(&key);
            (meant != key && !is_invented && !is_a_clients)
                .then(|| format!("ignoring the variable {name:?}; did you mean APOGEE_{meant}?"))
        });
        doubts.collect()
    }

    /// Other `APOGEE_*` variables are no error: the CLI has its own, and Kubernetes invents some.
    fn variables(
        &self,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Vec<Assignment>, SettingsError> {
        let assignments = self.keys().filter_map(|key| {
            let origin = format!("APOGEE_{}", key.to_uppercase());
            Some(match variable(&origin).filter(|value| !value.is_empty())?.into_string() {
                Ok(value) => Ok(Assignment { key: key.into(), value, origin }),
                Err(value) => Err(SettingsError::Source {
                    origin,
                    problem: format!("{value:?} is not UTF-8"),
                }),
            })
        });
        assignments.collect()
    }

    fn flags(&self, flags: &ArgMatches) -> impl Iterator<Item = Assignment> {
        self.keys().filter_map(|key| {
            let (value, origin) = (flags.get_one::<String>(key)?, format!("--{key}"));
            Some(Assignment {
                key: key.into(),
                value: value.into(),
                origin: origin.replace('_', "-"),
            })
        })
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        let Some((_, set)) = self.declared.iter().find(|(declared, _)| *declared == key) else {
            return Err(match spelling::nearest(key, self.keys()) {
                Some(nearest) => format!("unknown setting {key:?}; did you mean `{nearest}`?"),
                None => format!("unknown setting {key:?}; --help lists the settings"),
            });
        };
        set(Some(&mut self.loaded), value)
            .map_err(|problem| format!("bad value for `{key}`: {problem}"))
    }
}
