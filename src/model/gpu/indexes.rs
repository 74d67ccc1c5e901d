//! A batch as the kernels read it. It goes to the device in one copy, and serves every layer.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use super::launch::Argument;
use crate::model::{Batch, PAGE};

/// Lists of words, one after another.
#[derive(Default)]
pub struct Packed(pub Vec<u32>);

impl Packed {
    /// Gives the list's place.
    pub fn push(&mut self, words: impl IntoIterator<Item = u32>) -> Range<usize> {
        let start = self.0.len();
        self.0.extend(words);
        start..self.0.len()
    }

    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        Tensor::new(&*self.0, device)
    }
}

/// One list of [`Packed`] words, once they are on the device.
pub(super) fn view(words: &Tensor, place: &Range<usize>) -> Result<Tensor> {
    words.narrow(0, place.start, place.len())
}

/// The tensors' places among packed words.
pub(super) struct IndexPlaces {
    frequencies: Range<usize>,
    positions: Range<usize>,
    tables: Range<usize>,
    echoes: Option<[Range<usize>; 2]>,
    pages: Range<usize>,
    pages_needed: usize,
}

pub struct Indexes {
    /// Rope's, as the bits of f32s.
    pub(super) frequencies: Tensor,
    pub(super) positions: Tensor,
    /// For each token, where its sequence's pages start in `pages`.
    tables: Tensor,
    pages: Tensor,
    /// Where each token's echoes start, and their slots.
    echoes: Option<[Tensor; 2]>,
    /// How many pages the cache must have.
    pub(super) pages_needed: usize,
}

impl IndexPlaces {
    /// With no echoes, every list's start depends only on the number of tokens, as a graph needs.
    pub fn pack(batch: &Batch, frequencies: &[f32], words: &mut Packed) -> Self {
        let (tables, pages) = batch.page_tables();
        let mut echoes: Vec<_> = batch.stores().skip(batch.len()).collect();
        echoes.sort_unstable();
        Self {
            frequencies: words.push(frequencies.iter().map(|frequency| frequency.to_bits())),
            positions: words.push((0..batch.len()).map(|token| batch.position(token) as u32)),
            tables: words.push(tables.iter().map(|&start| start as u32)),
            echoes: (!echoes.is_empty()).then(|| {
                let starts = (0..=batch.len()).map(|token| echoes.partition_point(|echo| echo.0 < token) as u32);
                let slots = echoes.iter().map(|&(_, (page, place))| page * PAGE as u32 + place as u32);
                [words.push(starts), words.push(slots)]
            }),
            pages: words.push(pages.iter().copied()),
            pages_needed: batch.pages_needed(),
        }
    }

    pub fn on_device(&self, words: &Tensor) -> Result<Indexes> {
        let echoes = match &self.echoes {
            Some([starts, slots]) => Some([view(words, starts)?, view(words, slots)?]),
            None => None,
        };
        Ok(Indexes {
            frequencies: view(words, &self.frequencies)?,
            positions: view(words, &self.positions)?,
            tables: view(words, &self.tables)?,
            pages: view(words, &self.pages)?,
            echoes,
            pages_needed: self.pages_needed,
        })
    }
}

impl Indexes {
    pub fn upload(batch: &Batch, frequencies: &[f32], device: &Device) -> Result<Self> {
        let mut words = Packed::default();
        let places = IndexPlaces::pack(batch, frequencies, &mut words);
        places.on_device(&words.upload(device)?)
    }

    pub(super) fn tokens(&self) -> usize {
        self.positions.elem_count()
    }

    /// A kernel's `INDEXES`.
    pub(super) fn arguments(&self) -> [Argument<'_>; 3] {
        [&self.positions, &self.tables, &self.pages].map(Argument::indexes)
    }

    /// A kernel's `ECHOES`.
    pub(super) fn echo_arguments(&self) -> [Argument<'_>; 2] {
        self.echoes.as_ref().map_or([Argument::Null; 2], |echoes| echoes.each_ref().map(Argument::indexes))
    }
}
