//! The one process that owns a workspace, the requests that it answers, and the client that sends them.

mod client;
mod handlers;
mod listen;
mod place;
pub mod protocol;
mod queue;
mod session;
mod starter;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

pub use client::{Client, Event, Hangup};
pub use listen::serve;
pub use place::Place;
pub use queue::{Action, Job, JobState};
pub use starter::STARTER;

use crate::domain::SetInfo;
use crate::store::{SetWriter, Store};
use queue::Queue;

/// What requests are answered from.
struct Workspace {
    store: Arc<Store>,
    queue: Arc<Queue>,
    /// The starter, while it is only being looked at.
    preview: Mutex<Option<Arc<Store>>>,
    preview_folder: PathBuf,
    /// For short reads, which must not wait behind a job's kernels.
    readers: rayon::ThreadPool,
}

/// Does longer work on threads of its own, so that it never queues behind a job's kernels.
fn eagerly<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    rayon::ThreadPoolBuilder::new().build()?.install(work)
}

impl Workspace {
    /// The store to read. An empty workspace shows the starter without holding it.
    fn view(&self) -> Result<Arc<Store>> {
        let mut preview = self.preview.lock();
        if !self.store.is_empty() {
            *preview = None;
            return Ok(self.store.clone());
        }
        if let Some(store) = &*preview {
            return Ok(store.clone());
        }
        let store = Store::temporary(&self.preview_folder)?;
        starter::install(&store)?;
        Ok(preview.insert(Arc::new(store)).clone())
    }

    /// The store to change, once `check` has passed on what the user sees. Acting on the starter is what stores it.
    fn act<T>(&self, check: impl Fn(&Store) -> Result<T>) -> Result<T> {
        if self.store.is_empty() {
            check(&*self.view()?)?;
            let _alone = self.preview.lock();
            if self.store.is_empty() {
                starter::install(&self.store)?;
            }
        }
        check(&self.store)
    }

    /// Publishes a set, unless a job has claimed its name or that of any labels or scores that came with it.
    fn publish(&self, writer: SetWriter) -> Result<SetInfo> {
        let _names = self.queue.hold_names(&writer.new_names())?;
        writer.publish(&[])
    }
}
