//! What follows from counts and texts. Everything here is a pure function.

pub mod agreement;
pub mod audit;
mod bootstrap;
#[cfg(test)]
mod coverage;
mod fisher;
mod groups;
pub mod methods;
mod ranking;
mod reason;
pub mod rule;
mod strategy;
mod twins;
pub mod verify;
mod why;

pub use bootstrap::{Bootstrap, Counts, Estimate, Statistic};
pub use groups::{answer_classes, deal, group_answers};
pub use ranking::{auc, sigmoid};
pub use reason::Reason;
pub use strategy::{Outline, Plan, plan};
pub use twins::{Overlap, Signature, Twins};
pub use why::{arithmetic, contrast, explain};
