//! Calls the kernel of `draw.cu`.

use candle_core::DType::U32;
use candle_core::{Result, Tensor, bail};

use super::VECTOR;
use super::launch::Argument::{Count, In, Words};
use super::launch::{Grid, Launcher, MOST_THREADS, WARP};
use crate::model::Draw;

/// What the kernel gives for logits that hold a NaN.
const FAILED: u32 = u32::MAX;

pub(super) const DRAW_WORDS: usize = 4;

/// A draw, as the kernel reads it.
pub(super) fn draw_words(draw: &Draw) -> [u32; DRAW_WORDS] {
    let uniform = draw.uniform.to_bits();
    [draw.decoding.temperature.to_bits(), draw.decoding.top_p.to_bits(), uniform as u32, (uniform >> 32) as u32]
}

/// `None` if any draw failed.
pub(super) fn all_drawn(tokens: Vec<u32>) -> Option<Vec<u32>> {
    (!tokens.contains(&FAILED)).then_some(tokens)
}

impl Launcher<'_> {
    /// From any rows of any logits. It waits for the tokens.
    pub fn draw(self, logits: &Tensor, draws: &[Draw]) -> Result<Option<Vec<u32>>> {
        let vocabulary = logits.dim(1)?;
        let rows = Tensor::from_iter(draws.iter().map(|draw| draw.row as u32), self.device)?;
        let padding = vocabulary.next_multiple_of(VECTOR) - vocabulary;
        let logits = logits.index_select(&rows, 0)?.pad_with_zeros(1, 0, padding)?;
        let words = Tensor::from_iter(draws.iter().flat_map(draw_words), self.device)?;
        let drawn = Tensor::zeros(draws.len(), U32, self.device)?;
        self.draw_each_row(&drawn, &logits, vocabulary, &words)?;
        Ok(all_drawn(drawn.to_vec1()?))
    }

    /// Writes a token to `drawn` for each row of `logits`, which are padded to whole vectors.
    pub(super) fn draw_each_row(
        self,
        drawn: &Tensor,
        logits: &Tensor,
        vocabulary: usize,
        draws: &Tensor,
    ) -> Result<()> {
        let (rows, width) = logits.dims2()?;
        if vocabulary > width {
            bail!("logits of {width} tokens cannot give one of {vocabulary}");
        }
        let vectors = self.vectors(width)?;
        let arguments = [
            Words(drawn, U32, rows),
            In(logits, self.dtype, rows * width),
            Words(draws, U32, rows * DRAW_WORDS),
            Count(vectors),
            Count(vocabulary),
        ];
        // Each warp has several rounds of loads, so that the search among the warps is the smaller part of the work.
        let threads = (vectors / 16).next_multiple_of(WARP).clamp(2 * WARP, MOST_THREADS);
        // SAFETY: each block reads its own draw and row, and writes its token.
        unsafe { self.run("draw", Grid::Blocks { blocks: [rows, 1], threads }, &arguments) }
    }
}
