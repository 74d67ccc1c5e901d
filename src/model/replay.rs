//! A stand-in for a GPU that takes no time, for measuring all that the host does around one.
//!
//! A step is packed as for a GPU. Each sample then gets the rest of some real solution, from the start of a step.

use anyhow::{Context, Result};

use super::gpu::{Packed, pack_step};
use super::{Draw, Step, Tokenizer, pending_draw};
use crate::domain::Steps;

pub struct Replay {
    /// All the solutions' tokens, each solution followed by the end of the turn.
    text: Vec<u32>,
    /// Where each step starts in `text`.
    starts: Vec<usize>,
    /// For each draw of the last step, its token's place in `text`.
    places: Vec<usize>,
    words: Packed,
}

impl Replay {
    pub fn new(solutions: &[Steps], tokenizer: &Tokenizer) -> Result<Self> {
        let mut text = Vec::new();
        let mut starts = Vec::new();
        for steps in solutions {
            for step in steps.iter() {
                starts.push(text.len());
                text.extend(tokenizer.encode(&format!("{step}\n"))?);
            }
            text.push(tokenizer.end_token()?);
        }
        starts.first().context("there is no step to replay")?;
        Ok(Self { text, starts, places: Vec::new(), words: Packed::default() })
    }

    pub(super) fn run(&mut self, step: &Step) -> Vec<u32> {
        pack_step(step, step.draws.len(), &[], &mut self.words);
        let next_place = |draw: &Draw| match pending_draw(step.batch.tokens()[draw.row]) {
            Some(before) => (self.places[before] + 1) % self.text.len(),
            None => self.starts[(draw.uniform * self.starts.len() as f64) as usize],
        };
        self.places = step.draws.iter().map(next_place).collect();
        self.places.iter().map(|&place| self.text[place]).collect()
    }
}
