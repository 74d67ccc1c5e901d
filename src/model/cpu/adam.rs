//! The optimiser's passes over a tensor.

use fearless_simd::dispatch;
use rayon::prelude::*;

use super::level;
use super::rowwise::dot;

const CHUNK: usize = 1 << 14;

/// The constants of one AdamW update.
#[derive(Debug, Clone, Copy)]
pub struct Adam {
    /// What clipping multiplies the gradient by.
    pub clip: f32,
    pub betas: [f32; 2],
    /// What weight decay multiplies the weights by.
    pub decay: f32,
    /// The rate, with the first moment's bias corrected.
    pub rate: f32,
    /// What corrects the bias of the second moment's root.
    pub correction: f32,
    pub epsilon: f32,
}

impl Adam {
    /// Leaves the gradient at zero, for the next update.
    pub fn update(self, weights: &mut [f32], gradient: &mut [f32], first: &mut [f32], second: &mut [f32]) {
        let Self { clip, betas: [slow, slower], decay, rate, correction, epsilon } = self;
        let chunks = (
            weights.par_chunks_mut(CHUNK),
            gradient.par_chunks_mut(CHUNK),
            first.par_chunks_mut(CHUNK),
            second.par_chunks_mut(CHUNK),
        );
        chunks.into_par_iter().for_each(|(weights, gradient, first, second)| {
            let cells = weights.iter_mut().zip(gradient).zip(first.iter_mut().zip(second));
            dispatch!(level(), _simd => for ((weight, gradient), (first, second)) in cells {
                let gradient = std::mem::take(gradient) * clip;
                *first = slow * *first + (1.0 - slow) * gradient;
                *second = slower * *second + (1.0 - slower) * gradient * gradient;
                *weight = *weight * decay - rate * *first / (second.sqrt() * correction + epsilon);
            })
        });
    }
}

pub fn sum_of_squares(values: &[f32]) -> f64 {
    let sum = |chunk| f64::from(dispatch!(level(), simd => dot(simd, chunk, chunk)));
    // Collected first, so that the order of the sum does not depend on the threads.
    values.par_chunks(CHUNK).map(sum).collect::<Vec<_>>().iter().sum()
}
