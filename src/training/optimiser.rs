//! AdamW with clipping, as PyTorch computes it. candle's has no clipping, and no state that can be saved.

use anyhow::{Context, Result};
use candle_core::Tensor;

use crate::model::cpu::Adam;
use crate::model::{Backend, Gradients, Parameter, Weights};

const BETAS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
/// After a tensor's name, in a saved state.
const MOMENTS: [&str; 2] = ["first", "second"];

/// The settings of one update.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// From 1.
    pub number: u32,
    pub rate: f64,
    pub head_rate: f64,
    /// A gradient with a larger norm is scaled down to this.
    pub clip: f64,
    pub weight_decay: f64,
}

pub struct Optimiser {
    pub gradients: Gradients,
    slots: Vec<Slot>,
    backend: Backend,
}

struct Slot {
    parameter: Parameter,
    moments: [Parameter; 2],
    in_head: bool,
}

impl Optimiser {
    pub fn new(body: Vec<Parameter>, head: Vec<Parameter>, backend: Backend) -> Result<Self> {
        let slot = |(parameter, in_head): (Parameter, bool)| {
            let zeros = || parameter.tensor.zeros_like().map(|zeros| parameter.holding(zeros));
            Ok(Slot { moments: [zeros()?, zeros()?], parameter, in_head })
        };
        let gradients = Gradients::zeros(body.iter().chain(&head))?;
        let all = body.into_iter().map(|one| (one, false)).chain(head.into_iter().map(|one| (one, true)));
        Ok(Self { gradients, slots: all.map(slot).collect::<Result<_>>()?, backend })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.slots.iter().map(|slot| &slot.parameter)
    }

    pub fn gradient_norm(&self) -> Result<f64> {
        let gradients = self.parameters().map(|parameter| self.gradient(parameter)).collect::<Result<Vec<_>>>()?;
        Ok(self.backend.squared_norm(&gradients)?.sqrt())
    }

    /// Uses the gradients up. `norm` is theirs.
    pub fn step(&self, step: Step, norm: f64) -> Result<()> {
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - f64::from(beta).powf(step.number.into()));
        for Slot { parameter, moments: [first, second], in_head } in &self.slots {
            let rate = if *in_head { step.head_rate } else { step.rate };
            // Norms' weights and biases are not decayed.
            let decay = if parameter.tensor.rank() > 1 { rate * step.weight_decay } else { 0.0 };
            let adam = Adam {
                clip: (step.clip / (norm + 1e-6)).min(1.0) as f32,
                betas: BETAS,
                decay: (1.0 - decay) as f32,
                rate: (rate / first_bias) as f32,
                correction: second_bias.sqrt().recip() as f32,
                epsilon: EPSILON,
            };
            let tensors = [&parameter.tensor, self.gradient(parameter)?, &first.tensor, &second.tensor];
            self.backend.adam(adam, tensors)?;
        }
        Ok(())
    }

    pub fn state(&self) -> Result<Vec<(String, Tensor)>> {
        let moments = self.slots.iter().flat_map(|slot| slot.moments.iter().zip(MOMENTS));
        moments
            .flat_map(|(moment, which)| {
                moment.named().map(move |part| part.map(|(name, view)| (format!("{name}.{which}"), view)))
            })
            .collect()
    }

    pub fn restore(&self, state: &Weights) -> Result<()> {
        let mut moments = self.slots.iter().flat_map(|slot| slot.moments.iter().zip(MOMENTS));
        moments.try_for_each(|(moment, which)| moment.fill(|name| state.tensor(&format!("{name}.{which}"))))
    }

    fn gradient(&self, parameter: &Parameter) -> Result<&Tensor> {
        self.gradients.of(parameter.working()).context("a parameter has no gradient")
    }
}
