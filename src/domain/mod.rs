//! The product's concepts as plain types. Nothing here touches a disk, a tensor or a terminal.

mod catalogue;
mod id;
mod label;
mod record;
mod review;
mod rollout;
mod score;
mod split;
mod steps;
mod thinking;
mod training;
mod verdict;

pub use catalogue::{
    Catalogue, Combination, Derivation, Guide, HUMAN, Item, Kind, Name, Origin, SetInfo, SourceInfo, Strategy,
};
pub use id::{Digest, ProblemId, SolutionId};
pub use label::{Evidence, Label, Labelling, StepLabel, Tally};
pub use record::{Candidate, GoldSource, Metadata, Provenance, Record};
pub use review::{Judgement, Review, ReviewKind, deciding, human_labels, standing};
pub use rollout::{Decoding, Frame, Graded, Override, Precision, Rollout, Sampler, Stop};
pub use score::Aggregate;
pub use split::Splitter;
pub use steps::{Edit, Steps};
pub use thinking::{ends_in_thinking, reply_start};
pub use training::{ModelInfo, Point, Role};
pub use verdict::{Answer, Outcome, Verdict};
