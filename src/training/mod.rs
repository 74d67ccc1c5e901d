//! Changing a model's weights: the losses, the optimiser, and the one update that every kind of training makes.

mod learner;
mod optimiser;
pub mod ppo;
pub mod reward;
mod schedule;
mod supervised;

pub use learner::{LOWER_THE_RATE, Learner, Limits};
pub use optimiser::Step;
pub use schedule::Schedule;
pub use supervised::{Example, Validation};

/// The token after each read of each sequence.
fn next_tokens<'a>(sequences: impl Iterator<Item = &'a crate::model::Sequence>) -> Vec<u32> {
    sequences.flat_map(|sequence| sequence.next_tokens()).collect()
}
