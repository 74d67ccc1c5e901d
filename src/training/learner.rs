//! A model in training: gradients summed over micro-batches, an update, and the state that lets a run go on exactly.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};

use super::optimiser::{Optimiser, Step};
use crate::model::{Adapter, Card, Checkpoint, Forest, Gradients, Head, Network, Parameter, Patch, Sequence, Weights};

const STATE: &str = "optimiser.safetensors";
const BEST: &str = "best.safetensors";
pub const LOWER_THE_RATE: &str = "train again with a lower --rate";

/// Neither changes what is learnt, but for the order of sums under `batch_tokens`.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Tokens in a micro-batch.
    pub batch_tokens: usize,
    pub activation_bytes: usize,
}

pub struct Learner {
    pub network: Network,
    pub head: Option<Head>,
    optimiser: Optimiser,
    limits: Limits,
    /// Copies of the parameters as they were when last remembered.
    best: Vec<Parameter>,
}

impl Learner {
    /// It trains the head, and the adapter, or with none, the decoder's parameters.
    pub fn new(network: Network, head: Option<Head>, limits: Limits) -> Result<Self> {
        let body = match &network.adapter {
            Some(adapter) => adapter.parameters().cloned().collect(),
            None => network.decoder.parameters.clone(),
        };
        let in_head = head.iter().flat_map(Head::parameters).collect();
        Ok(Self {
            optimiser: Optimiser::new(body, in_head, network.decoder.backend.clone())?,
            network,
            head,
            limits,
            best: Vec::new(),
        })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.optimiser.parameters()
    }

    pub fn gradients(&self) -> &Gradients {
        &self.optimiser.gradients
    }

    /// Gives `take` each micro-batch's sequences, and `network`'s output at their reads.
    pub(super) fn read<T: Send>(
        &self,
        network: &Network,
        sequences: &[&Sequence],
        take: impl Fn(Range<usize>, &Tensor) -> Result<Vec<T>> + Sync,
        mut tick: impl FnMut() -> Result<()>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for (range, forest) in Forest::pack(sequences, self.limits.batch_tokens) {
            all.extend(rayon::scope(|_| take(range, &network.read(&forest)?))?);
            tick()?;
        }
        Ok(all)
    }

    /// Adds a batch's gradients, and gives its loss.
    ///
    /// `loss` gives a micro-batch's share of that, with the gradient of the output at its reads. `tick` follows each
    /// micro-batch, so by then the weights are known to give a finite loss.
    pub(super) fn accumulate(
        &self,
        sequences: &[&Sequence],
        mut loss: impl FnMut(Range<usize>, &Tensor) -> Result<(f64, Tensor)> + Send,
        mut tick: impl FnMut() -> Result<()>,
    ) -> Result<f64> {
        let mut total = 0.0;
        for (range, forest) in Forest::pack(sequences, self.limits.batch_tokens) {
            rayon::scope(|_| {
                self.network.learn(&forest, self.limits.activation_bytes, self.gradients(), |hidden| {
                    let (share, gradient) = loss(range, hidden)?;
                    total += finite(share)?;
                    Ok(gradient)
                })
            })?;
            tick()?;
        }
        Ok(total)
    }

    /// Gives the gradient's norm before clipping.
    pub fn step(&mut self, step: Step) -> Result<f64> {
        rayon::scope(|_| {
            let norm = self.optimiser.gradient_norm()?;
            ensure!(norm.is_finite(), "the gradient is not finite: {LOWER_THE_RATE}");
            self.optimiser.step(step, norm)?;
            self.refresh().map(|()| norm)
        })
    }

    /// To be called after the parameters have been changed.
    pub fn refresh(&mut self) -> Result<()> {
        self.parameters().try_for_each(Parameter::refresh)?;
        self.network.adapter = self.network.adapter.as_deref().map(Adapter::refreshed).transpose()?.map(Arc::new);
        Ok(())
    }

    pub fn remember(&mut self) -> Result<()> {
        self.best = self.parameters().map(Parameter::copy).collect::<Result<_>>()?;
        Ok(())
    }

    /// Goes back to the weights that were last remembered.
    pub fn revert(&mut self) -> Result<()> {
        self.parameters().zip(&self.best).try_for_each(|(now, best)| now.tensor.slice_set(&best.tensor, 0, 0))?;
        self.refresh()
    }

    /// The norm of the difference between the trained tensors and those that `start` gives for their names.
    pub fn weight_change(&self, start: impl Fn(&str) -> Result<Option<Tensor>>) -> Result<f64> {
        let squares = self.tensors().map(|named| {
            let (name, now) = named?;
            let start = start(&name)?.with_context(|| format!("{name} has no start"))?;
            let change = (&now - start.to_dtype(DType::F32)?.to_device(now.device())?)?;
            Ok(self.network.decoder.backend.squared_norm(&[&change])?)
        });
        Ok(squares.sum::<Result<f64>>()?.sqrt())
    }

    /// Writes the model to an empty folder. `base` is what it started from.
    pub fn save(&self, folder: &Path, base: &Checkpoint, card: &Card) -> Result<()> {
        if card.lora.is_none() {
            return base.write_like(folder, self.network.decoder.config.layers, card, self.tensors());
        }
        Weights::write(&folder.join(Patch::FILE), self.tensors().collect::<Result<_>>()?)?;
        card.write(folder)
    }

    /// Adds what [`restore`](Self::restore) needs beyond the model.
    pub fn save_state(&self, folder: &Path) -> Result<()> {
        if !self.best.is_empty() {
            Weights::write(&folder.join(BEST), self.best.iter().flat_map(Parameter::named).collect::<Result<_>>()?)?;
        }
        Weights::write(&folder.join(STATE), self.optimiser.state()?)
    }

    /// The optimiser's state is needed only by a run that `goes_on`.
    pub fn restore(&mut self, folder: &Path, goes_on: bool) -> Result<()> {
        let saved = match self.network.adapter {
            Some(_) => Weights::open(vec![folder.join(Patch::FILE)])?,
            None => Weights::in_folder(folder)?,
        };
        self.parameters().try_for_each(|parameter| parameter.fill(|name| saved.tensor(name)))?;
        if folder.join(BEST).exists() {
            let best = Weights::open(vec![folder.join(BEST)])?;
            self.remember()?;
            self.best.iter().try_for_each(|parameter| parameter.fill(|name| best.tensor(name)))?;
        }
        if goes_on {
            ensure!(folder.join(STATE).exists(), "this run has ended, and only its best weights were kept");
            self.optimiser.restore(&Weights::open(vec![folder.join(STATE)])?)?;
        }
        self.refresh()
    }

    fn tensors(&self) -> impl Iterator<Item = Result<(String, Tensor)>> {
        self.parameters().flat_map(Parameter::named)
    }
}

pub(super) fn finite(loss: f64) -> Result<f64> {
    ensure!(loss.is_finite(), "the loss is not finite: {LOWER_THE_RATE}");
    Ok(loss)
}
