//! A decoder with its adapter, run over whole sequences.

use std::sync::Arc;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::backward::Tape;
use super::decoder::Pass;
use super::{Adapter, Cache, Decoder, Forest, Gradients};

/// Rows of logits alive at once. Each is as wide as the vocabulary.
const LOGIT_ROWS: usize = 192;

#[derive(Clone)]
pub struct Network {
    pub decoder: Arc<Decoder>,
    pub adapter: Option<Arc<Adapter>>,
}

impl Network {
    /// The output at each of the forest's reads, as [reads, hidden].
    pub fn read(&self, forest: &Forest) -> Result<Tensor> {
        let hidden = self.decoder.forward(&forest.batch, &mut self.cache(forest)?, self.adapter.as_deref())?;
        Ok(hidden.index_select(&Tensor::new(&*forest.reads, hidden.device())?, 0)?)
    }

    /// Gives what [`read`](Self::read) does to `loss`, and takes the gradient that it returns back into `sums`.
    ///
    /// Layers whose activations do not fit in `activation_bytes` are computed twice.
    pub fn learn(
        &self,
        forest: &Forest,
        activation_bytes: usize,
        sums: &Gradients,
        loss: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let mut cache = self.cache(forest)?;
        let pass = Pass::new(&self.decoder, &forest.batch, &mut cache, self.adapter.as_deref())?;
        let tape = Tape::record(pass, forest, activation_bytes)?;
        let gradient = loss(&tape.hidden()?)?;
        tape.backward(&gradient, sums)
    }

    /// The log-probability of each row's token, at this temperature.
    pub fn log_probabilities(&self, hidden: &Tensor, tokens: &[u32], temperature: f32) -> Result<Vec<f32>> {
        let mut all = Vec::new();
        for (index, tokens) in tokens.chunks(LOGIT_ROWS).enumerate() {
            all.extend(self.predict(&hidden.narrow(0, index * LOGIT_ROWS, tokens.len())?, tokens, temperature)?.1);
        }
        Ok(all)
    }

    /// The gradient of `hidden`, under a loss that is a sum of functions of each row's log-probability.
    ///
    /// `slope` is given each row in turn with that log-probability, and returns its function's derivative there.
    pub fn token_gradient(
        &self,
        hidden: &Tensor,
        tokens: &[u32],
        temperature: f32,
        sums: &Gradients,
        mut slope: impl FnMut(usize, f32) -> f32,
    ) -> Result<Tensor> {
        let (backend, mut parts) = (&self.decoder.backend, Vec::new());
        for (first, tokens) in (0..).step_by(LOGIT_ROWS).zip(tokens.chunks(LOGIT_ROWS)) {
            let hidden = hidden.narrow(0, first, tokens.len())?;
            let (surplus, logs) = self.predict(&hidden, tokens, temperature)?;
            // The probabilities less 1 at the token are the gradient of its surprise.
            let places = Tensor::from_slice(tokens, (tokens.len(), 1), &backend.device)?;
            surplus.scatter_add_set(&places, &Tensor::full(-1f32, places.shape(), &backend.device)?, 1)?;
            let factors = logs.into_iter().zip(first..).map(|(log, row)| -slope(row, log) / temperature);
            let factors = Tensor::from_iter(factors, &backend.device)?.unsqueeze(1)?.to_dtype(hidden.dtype())?;
            // The factors scale the narrow sides, which spares a pass over the vocabulary.
            let (scaled, surplus) = (hidden.broadcast_mul(&factors)?, surplus.to_dtype(hidden.dtype())?);
            parts
                .push(self.decoder.output_head()?.backward(backend, &scaled, &surplus, sums)?.broadcast_mul(&factors)?);
        }
        Ok(Tensor::cat(&parts, 0)?)
    }

    /// Every token's probability, and the log of that of each row's own.
    fn predict(&self, hidden: &Tensor, tokens: &[u32], temperature: f32) -> Result<(Tensor, Vec<f32>)> {
        let probabilities = self.decoder.backend.softmax(&self.decoder.logits(hidden)?, temperature.recip())?;
        let own = probabilities.gather(&Tensor::from_slice(tokens, (tokens.len(), 1), hidden.device())?, 1)?;
        let own: Vec<f32> = own.to_dtype(DType::F32)?.squeeze(1)?.to_vec1()?;
        // Below about e⁻⁸⁷ a probability is rounded to 0, which must not read as a loss that is not finite.
        Ok((probabilities, own.into_iter().map(|own| (own + f32::MIN_POSITIVE).ln()).collect()))
    }

    fn cache(&self, forest: &Forest) -> Result<Cache> {
        Ok(Cache::new(&self.decoder.config, &self.decoder.backend, forest.pages)?)
    }
}
