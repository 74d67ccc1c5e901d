//! Rollouts, by prefix and index. They never change, and hold no verdict.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Store;
use super::schema::{PREFIX_INDEX, ROLLOUTS};
use crate::domain::{Digest, Rollout};

impl Store {
    /// A prefix's rollouts by index. An interrupted job may have left gaps.
    pub fn rollouts(&self, prefix: Digest) -> Result<BTreeMap<u32, Rollout>> {
        let Some(key) = self.kv.get(&PREFIX_INDEX, prefix)? else { return Ok(BTreeMap::new()) };
        self.kv.scan(&ROLLOUTS, key).map(|entry| entry.map(|((_, index), rollout)| (index, rollout))).collect()
    }

    /// Gives the rollout that now stands at this index. If another job got there first, its labels rest on its own.
    pub fn add_rollout(&self, prefix: Digest, index: u32, rollout: Rollout) -> Result<Rollout> {
        let _writing = self.writing.lock();
        let key = match self.kv.get(&PREFIX_INDEX, prefix)? {
            Some(key) => key,
            None => {
                let key = self.new_key()?;
                self.kv.put(&PREFIX_INDEX, prefix, &key)?;
                key
            }
        };
        match self.kv.get(&ROLLOUTS, (key, index))? {
            Some(first) => Ok(first),
            None => self.kv.put(&ROLLOUTS, (key, index), &rollout).map(|()| rollout),
        }
    }
}
