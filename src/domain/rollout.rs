//! Completions, and the settings that determine them.

use serde::{Deserialize, Serialize};

use super::{Digest, Outcome, ProblemId, Provenance, Verdict, ends_in_thinking};

/// One completion from a prefix. It never changes: each set of labels keeps its own verdict on it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub text: String,
    pub stop: Stop,
    /// Tokens generated, those after the answer cue included.
    pub tokens: u32,
    pub seed: u32,
}

/// A rollout, with its index among its prefix's and a verdict on it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Graded {
    pub index: u32,
    #[serde(flatten)]
    pub rollout: Rollout,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    /// The model ended its turn, finished its answer line or wrote a stop string.
    End,
    /// It ended with no answer, so the answer cue was appended and a few more tokens were read.
    Prompted,
    /// It ran out of tokens, or stopped inside `<think>`.
    Length,
}

impl From<Stop> for Provenance {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::End => Self::Sampled,
            Stop::Prompted => Self::Prompted,
            Stop::Length => Self::Truncated,
        }
    }
}

/// A person's correction to the checker's verdict on one response.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Override {
    /// The response's answer is this. The checker still compares it with the gold.
    Answer(String),
    Outcome(Outcome),
}

/// A template rendered for one model: a prompt is `before`, the problem, `after`, then the steps so far.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub before: String,
    pub after: String,
    /// What starts the line with the final answer.
    pub answer_cue: String,
    pub stops: Vec<String>,
}

impl Frame {
    pub fn prompt(&self, problem: &str, prefix: &str) -> String {
        [&self.before, problem.trim(), &self.after, prefix].concat()
    }

    /// Whether the prompt for this prefix leaves a `<think>` block open. A chat template may have opened it.
    pub fn ends_in_thinking(&self, prefix: &str) -> bool {
        ends_in_thinking([self.after.as_str(), prefix])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Decoding {
    /// 0 is greedy.
    pub temperature: f32,
    pub top_p: f32,
    pub max_tokens: u32,
}

/// The arithmetic that a local model runs in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    Int8,
    Bf16,
    F32,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
        }
    }
}

/// Everything but the prefix that decides what is sampled. Equal samplers share their rollouts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sampler {
    /// A hub id, a folder or a remote's name. It is not part of the identity: the fingerprint is.
    pub model: String,
    pub fingerprint: Digest,
    /// `cpu`, `cuda`, `metal` or `remote`.
    pub device: String,
    /// `None` for a remote model.
    pub precision: Option<Precision>,
    pub frame: Frame,
    pub decoding: Decoding,
    pub seed: u64,
    /// Its samples go on past an answer inside `<think>`. Format 2's were cut there.
    #[serde(default)]
    pub reads_thinking: bool,
    /// Keeps its rollouts apart from those of otherwise equal samplers. A remote model has a new one in each job, since
    /// its weights cannot be seen and may have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Digest>,
}

impl Sampler {
    /// Names the rollouts from one prefix.
    ///
    /// The parts are spelled out because stored rollouts are found by this hash, so it must never change.
    pub fn prefix_id(&self, problem: ProblemId, prefix: &str) -> Digest {
        let Self { fingerprint, device, precision, frame, decoding, seed, reads_thinking, scope, model: _ } = self;
        let mut id = Digest::of([
            &fingerprint.bytes()[..],
            device.as_bytes(),
            precision.map_or("", Precision::name).as_bytes(),
            frame.before.as_bytes(),
            frame.after.as_bytes(),
            frame.answer_cue.as_bytes(),
            &Digest::of(&frame.stops).bytes(),
            &decoding.temperature.to_le_bytes(),
            &decoding.top_p.to_le_bytes(),
            &decoding.max_tokens.to_le_bytes(),
            &seed.to_le_bytes(),
            &problem.0.bytes(),
            prefix.as_bytes(),
        ]);
        if *reads_thinking && frame.ends_in_thinking(prefix) {
            id = Digest::of([&id.bytes()[..], b"thinking"]);
        }
        scope.map_or(id, |scope| Digest::of([id.bytes(), scope.bytes()]))
    }

    /// The same settings under today's rules for where a sample ends.
    pub fn current(self) -> Self {
        Self { reads_thinking: true, ..self }
    }

    /// The seed of one sample. `kind` keeps a problem's solutions apart from its rollouts at step 0.
    pub fn sample_seed(&self, kind: &str, problem: ProblemId, prefix: &str, index: u32) -> u32 {
        let parts = [
            &self.seed.to_le_bytes()[..],
            kind.as_bytes(),
            &problem.0.bytes(),
            prefix.as_bytes(),
            &index.to_le_bytes(),
        ];
        Digest::of(parts).seed()
    }
}

impl std::fmt::Display for Sampler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { decoding: Decoding { temperature, top_p, max_tokens }, seed, fingerprint, device, .. } = self;
        writeln!(f, "Temperature {temperature}, top-p {top_p}, at most {max_tokens} tokens, seed {seed}")?;
        writeln!(f, "Model fingerprint {fingerprint}, {device} {}\n", self.precision.map_or("", Precision::name))?;
        f.write_str(&self.frame.prompt("{problem}", "{steps}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored rollouts are found by these hashes, so a change to one would lose every workspace's evidence.
    #[test]
    fn prefix_ids_and_seeds_never_change() {
        let frame = Frame { before: "<".into(), after: ">".into(), answer_cue: "####".into(), stops: vec!["Q".into()] };
        let sampler = Sampler {
            model: "any".into(),
            fingerprint: Digest(1),
            device: "cpu".into(),
            precision: Some(Precision::Int8),
            frame,
            decoding: Decoding { temperature: 0.5, top_p: 1.0, max_tokens: 9 },
            seed: 7,
            reads_thinking: true,
            scope: None,
        };
        let problem = ProblemId::of("1 + 1");
        assert_eq!(sampler.prefix_id(problem, "a\n").to_string(), "0c691e5c4fb3e933c015e74045eb76a2");
        assert_eq!(sampler.sample_seed("rollout", problem, "a\n", 3), 1_325_408_563);
    }
}
