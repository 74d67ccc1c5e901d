//! Which cache pages are in use, and the prefix tree that finds a page by the tokens up to its end.

use std::collections::{BTreeMap, HashMap};

use crate::domain::Digest;
use crate::model::PageId;

/// A node of the tree: a hash of a full page's tokens and of its parent's path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path(Digest);

impl Path {
    pub const ROOT: Self = Self(Digest(0));

    pub fn child(self, tokens: &[u32]) -> Self {
        Self(Digest::of([&self.0.bytes()[..], bytemuck::cast_slice(tokens)]))
    }
}

#[derive(Default)]
struct Page {
    users: usize,
    path: Option<Path>,
    /// Its key in `idle`, while it is there.
    released: u64,
}

pub struct Pool {
    capacity: usize,
    pages: Vec<Page>,
    tree: HashMap<Path, PageId>,
    /// Unused pages that are still in the tree, oldest first.
    idle: BTreeMap<u64, PageId>,
    empty: Vec<PageId>,
    clock: u64,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, pages: Vec::new(), tree: HashMap::new(), idle: BTreeMap::new(), empty: Vec::new(), clock: 0 }
    }

    pub fn available(&self) -> usize {
        self.capacity - self.pages.len() + self.idle.len() + self.empty.len()
    }

    pub fn allocate(&mut self) -> Option<PageId> {
        // Old prefixes seldom come back, so only a few are worth more memory.
        let grow = self.pages.len() < self.capacity && self.idle.len() <= self.capacity / 8;
        let id = match self.empty.pop() {
            Some(id) => id,
            None if grow => {
                self.pages.push(Page::default());
                self.pages.len() as PageId - 1
            }
            None => self.idle.pop_first()?.1,
        };
        let page = &mut self.pages[id as usize];
        if let Some(path) = page.path.take() {
            self.tree.remove(&path);
        }
        page.users = 1;
        Some(id)
    }

    /// Becomes a user of the page at `path`, if there is one.
    pub fn find(&mut self, path: Path) -> Option<PageId> {
        let id = *self.tree.get(&path)?;
        self.share(id);
        Some(id)
    }

    pub fn share(&mut self, id: PageId) {
        let page = &mut self.pages[id as usize];
        if page.users == 0 {
            self.idle.remove(&page.released);
        }
        page.users += 1;
    }

    /// Offers a full page to later sequences. If an equal one is already there, this one stays private.
    pub fn publish(&mut self, id: PageId, path: Path) {
        if *self.tree.entry(path).or_insert(id) == id {
            self.pages[id as usize].path = Some(path);
        }
    }

    /// Gives up a sequence's pages, leaf first, so that a page is never evicted before those under it.
    pub fn release(&mut self, pages: &mut Vec<PageId>) {
        while let Some(id) = pages.pop() {
            let page = &mut self.pages[id as usize];
            page.users -= 1;
            match (page.users, page.path) {
                (0, None) => self.empty.push(id),
                (0, Some(_)) => {
                    self.clock += 1;
                    page.released = self.clock;
                    self.idle.insert(self.clock, id);
                }
                _ => {}
            }
        }
    }
}
