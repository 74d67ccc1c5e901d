//! The tokens of one forward pass, and where their sequences live in the cache.

/// Tokens in a cache page. Pages start at multiples of this, wherever the batch boundaries fall.
pub const PAGE: usize = super::cpu::LANES;

pub type PageId = u32;

/// Runs of tokens from any number of sequences, packed with no padding.
///
/// Sequences that share a prefix list the same pages. A run may read a page that another run of the same batch writes.
#[derive(Debug, Default)]
pub struct Batch {
    tokens: Vec<u32>,
    positions: Vec<usize>,
    /// For each token, where its sequence's pages start in `pages`.
    tables: Vec<usize>,
    pages: Vec<PageId>,
    /// Tokens that are also written to a second page.
    echoes: Vec<(usize, PageId)>,
}

impl Batch {
    /// Adds `tokens`, the first of which is at `position` of a sequence that lives in `pages`.
    pub fn push(&mut self, tokens: &[u32], position: usize, pages: &[PageId]) {
        self.tokens.extend(tokens);
        self.positions.extend(position..position + tokens.len());
        self.tables.resize(self.tokens.len(), self.pages.len());
        self.pages.extend(&pages[..(position + tokens.len()).div_ceil(PAGE)]);
    }

    /// Writes `token` to `page` too, for a sequence that parts from the token's own within that page.
    pub(super) fn echo(&mut self, token: usize, page: PageId) {
        self.echoes.push((token, page));
    }

    pub fn clear(&mut self) {
        self.echoes.clear();
        self.tokens.clear();
        self.positions.clear();
        self.tables.clear();
        self.pages.clear();
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn position(&self, token: usize) -> usize {
        self.positions[token]
    }

    /// The pages that a token attends to, its own last.
    pub fn pages(&self, token: usize) -> &[PageId] {
        &self.pages[self.tables[token]..][..=self.positions[token] / PAGE]
    }

    /// For each token, where its sequence's pages start, and all the sequences' pages.
    pub(super) fn page_tables(&self) -> (&[usize], &[PageId]) {
        (&self.tables, &self.pages)
    }

    /// How many pages a cache must have.
    pub(super) fn pages_needed(&self) -> usize {
        let echoed = self.echoes.iter().map(|(_, page)| page);
        self.pages.iter().chain(echoed).max().map_or(0, |&last| last as usize + 1)
    }

    /// The tokens that were pushed together, which follow each other in one sequence.
    pub(super) fn runs(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.tables.chunk_by(|a, b| a == b).scan(0, |end, run| {
            *end += run.len();
            Some(*end - run.len()..*end)
        })
    }

    /// Every write to the cache: a token, and the slot that it goes to.
    pub fn stores(&self) -> impl Iterator<Item = (usize, (PageId, usize))> {
        let echoes = self.echoes.iter().map(|&(token, page)| (token, (page, self.positions[token] % PAGE)));
        (0..self.len()).map(|token| (token, self.slot(token))).chain(echoes)
    }

    /// The page that a token is written to, and its place there.
    pub fn slot(&self, token: usize) -> (PageId, usize) {
        (self.pages[self.tables[token] + self.positions[token] / PAGE], self.positions[token] % PAGE)
    }
}
