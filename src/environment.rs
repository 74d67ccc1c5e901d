//! A client's environment. It travels with the request, because the server may have been started by another shell.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// It holds secrets, so it is kept in memory only, and prints as nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn current() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let mut variables: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
        // The server has a working folder of its own, so paths must not depend on this one.
        for name in ["STEPHERD_CONFIG", "HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH"] {
            if let Some(path) = variables.get_mut(name)
                && let Ok(absolute) = std::path::absolute(&path)
            {
                *path = absolute.to_string_lossy().into_owned();
            }
        }
        Self(variables)
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    pub fn config_file(&self) -> Option<PathBuf> {
        let default = || Some(self.folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"));
        self.get("STEPHERD_CONFIG").map(PathBuf::from).or_else(default)
    }

    /// The parts of the user's configuration that `T` has.
    pub fn configuration<T: DeserializeOwned + Default>(&self) -> Result<T> {
        // The usual file need not exist. One that the user has named must, or a slip would pass for "no remotes".
        let is_named = self.get("STEPHERD_CONFIG").is_some();
        let Some(path) = self.config_file().filter(|path| is_named || path.exists()) else { return Ok(T::default()) };
        let source = if is_named { ", which STEPHERD_CONFIG names" } else { "" };
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}{source}", path.display()))?;
        // The parser's own message quotes the line, and someone may have put a key there.
        toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow!("{}, line {line}: {}", path.display(), error.message())
        })
    }

    pub fn cache_folder(&self) -> Option<PathBuf> {
        self.folder("XDG_CACHE_HOME", ".cache")
    }

    pub fn data_folder(&self) -> Option<PathBuf> {
        self.folder("XDG_DATA_HOME", ".local/share")
    }

    fn folder(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        let base =
            self.get(variable).map(PathBuf::from).or_else(|| Some(PathBuf::from(self.get("HOME")?).join(under_home)));
        Some(base?.join("stepherd"))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Environment")
    }
}
