//! One number from each row of the decoder's output: a reward's logit, or a value.

use anyhow::{Context, Result, bail};
use candle_core::{DType, Tensor};

use super::linear::Linear;
use super::loader::{EMBEDDING, OUTPUT_HEAD};
use super::{Backend, Checkpoint, Gradients, Parameter};

pub struct Head {
    /// A layer before the last, followed by a ReLU.
    inner: Option<Linear>,
    /// [1, hidden] and [1], in f32.
    weight: Tensor,
    bias: Tensor,
    names: [&'static str; 2],
    backend: Backend,
}

impl Head {
    /// Those of a head that was trained here.
    pub const NAMES: [&str; 2] = ["score.weight", "score.bias"];

    /// Those of a policy's value head, which only its training reads.
    pub(super) const VALUE_NAMES: [&str; 2] = ["value.weight", "value.bias"];

    pub fn value(hidden: usize, backend: &Backend) -> Result<Self> {
        Ok(Self { names: Self::VALUE_NAMES, ..Self::zeros(hidden, backend)? })
    }

    pub fn zeros(hidden: usize, backend: &Backend) -> Result<Self> {
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &backend.device);
        Ok(Self {
            inner: None,
            weight: zeros(&[1, hidden])?,
            bias: zeros(&[1])?,
            names: Self::NAMES,
            backend: backend.clone(),
        })
    }

    /// The linear layer `name`, after the layer `inner` if there is one. Of two classes, the second is "good".
    pub(super) fn classifier(
        checkpoint: &Checkpoint,
        name: &str,
        inner: Option<&str>,
        backend: &Backend,
    ) -> Result<Self> {
        let layer = |name: &str| {
            let read =
                |kind| checkpoint.tensor(&format!("{name}.{kind}"))?.map(|tensor| place(&tensor, backend)).transpose();
            let weight = read("weight")?.with_context(|| format!("the checkpoint has no tensor {name}.weight"))?;
            let bias = read("bias")?.map_or_else(|| Tensor::zeros(weight.dim(0)?, DType::F32, weight.device()), Ok)?;
            Ok::<_, anyhow::Error>((weight, bias))
        };
        let (weight, bias) = layer(name)?;
        let (weight, bias) = match weight.dims() {
            [1, _] => (weight, bias),
            [2, _] => (difference(&weight, [1, 0])?, difference(&bias, [1, 0])?),
            shape => bail!("{name}.weight has the shape {shape:?}, and a reward model's head has one or two classes"),
        };
        let exact = Backend { precision: crate::domain::Precision::F32, ..backend.clone() };
        let inner = inner.map(layer).transpose()?.map(|(weight, bias)| Linear::new(weight, Some(bias), &exact));
        Ok(Self { inner: inner.transpose()?, weight, bias, names: Self::NAMES, backend: backend.clone() })
    }

    /// The softmax over the output head's rows for a good token and a bad one.
    pub(super) fn tokens(checkpoint: &Checkpoint, good_and_bad: [u32; 2], backend: &Backend) -> Result<Self> {
        let name = if checkpoint.config.tied_head { EMBEDDING } else { OUTPUT_HEAD };
        let rows = checkpoint.tensor(name)?.with_context(|| format!("the checkpoint has no tensor {name}"))?;
        let weight = place(&difference(&rows, good_and_bad.map(|token| token as usize))?, backend)?;
        Ok(Self { weight, ..Self::zeros(checkpoint.config.hidden, backend)? })
    }

    pub fn parameters(&self) -> impl Iterator<Item = Parameter> {
        let named = |(tensor, name): (&Tensor, &str)| Parameter::new(tensor.clone(), vec![(name.to_owned(), 1)]);
        [&self.weight, &self.bias].into_iter().zip(self.names).map(named)
    }

    /// Each row is summed alone and in order, so its number does not depend on the others.
    pub fn forward(&self, hidden: &Tensor) -> Result<Vec<f64>> {
        let mut hidden = hidden.to_dtype(DType::F32)?;
        if let Some(inner) = &self.inner {
            hidden = inner.forward(&self.backend, &hidden)?.relu()?;
        }
        let (weight, bias) = (self.weight.squeeze(0)?.to_vec1::<f32>()?, self.bias.to_vec1::<f32>()?[0]);
        let dot = |row: &Vec<f32>| row.iter().zip(&weight).map(|(x, weight)| f64::from(x * weight)).sum::<f64>();
        Ok(hidden.to_vec2::<f32>()?.iter().map(|row| dot(row) + f64::from(bias)).collect())
    }

    /// From the loss's derivative by each row's number, adds to `sums` and gives the gradient of `hidden`.
    pub fn backward(&self, hidden: &Tensor, slopes: Vec<f32>, sums: &Gradients) -> Result<Tensor> {
        let slopes = Tensor::from_vec(slopes, ((), 1), &self.backend.device)?;
        let linear = Linear::dense(self.weight.clone(), Some(self.bias.clone()));
        Ok(linear.backward(&self.backend, &hidden.to_dtype(DType::F32)?, &slopes, sums)?)
    }
}

/// A softmax over two logits is the sigmoid of their difference.
fn difference(rows: &Tensor, [good, bad]: [usize; 2]) -> Result<Tensor> {
    let row = |index| rows.narrow(0, index, 1)?.to_dtype(DType::F32);
    Ok((row(good)? - row(bad)?)?)
}

fn place(tensor: &Tensor, backend: &Backend) -> Result<Tensor> {
    Ok(tensor.to_dtype(DType::F32)?.to_device(&backend.device)?)
}
