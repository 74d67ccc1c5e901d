//! What the workbench remembers: where each person left it, and the saved filters.

use anyhow::Result;
use serde_json::Value;

use super::Store;
use super::schema::{DESKS, FILTERS};
use crate::domain::Digest;

impl Store {
    pub fn desk(&self, person: &str) -> Result<Option<Value>> {
        self.kv.get(&DESKS, Digest::of([person]))
    }

    pub fn put_desk(&self, person: &str, desk: &Value) -> Result<()> {
        self.kv.put_quietly(&DESKS, Digest::of([person]), desk)
    }

    /// In alphabetical order.
    pub fn saved_filters(&self) -> Result<Vec<String>> {
        let mut all = self.kv.scan(&FILTERS, ()).map(|entry| Ok(entry?.1)).collect::<Result<Vec<_>>>()?;
        all.sort();
        Ok(all)
    }

    pub fn toggle_filter(&self, filter: String) -> Result<()> {
        let key = Digest::of([&filter]);
        if self.kv.contains(&FILTERS, key)? {
            self.kv.clear(&FILTERS, key)
        } else {
            self.kv.put(&FILTERS, key, &filter)
        }?;
        self.kv.sync()
    }
}
