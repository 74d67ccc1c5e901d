//! How each kind of reward model wants a solution written out, and where its scores are read.
//!
//! Positions are tracked as the text is built. Searching for a tag's token would also find it in users' text.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::chat::{self, HOLE};
use super::tokenizer::Piece::{self, Fixed, User};
use super::tokenizer_files::optional_object;
use super::{Backend, Card, Checkpoint, Head, Sequence, Tokenizer};
use crate::domain::{Aggregate, Role};

/// The settings that a `transformers` trainer saves beside its model.
pub(super) const TRAINING_ARGUMENTS: &str = "training_args.bin";

const QWEN_SYSTEM: &str = "Please reason step by step, and put your final answer within \\boxed{}.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// peiyi9979/math-shepherd-mistral-7b-prm
    MathShepherd,
    /// Qwen/Qwen2.5-Math-PRM-7B
    Qwen,
    /// RLHFlow/Llama3.1-8B-PRM-*
    Rlhflow,
    /// Skywork/Skywork-o1-Open-PRM-*
    Skywork,
    /// Token classifiers, as TRL and this program train them
    Trl,
}

impl Layout {
    /// By the head's tensors. Two layouts have only a language model's head, so for those the model's name decides.
    pub fn of(checkpoint: &Checkpoint, model: &str) -> Result<Self> {
        let tensors = checkpoint.names();
        let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
        ensure!(
            !is_outcome_model(checkpoint, &name)?,
            "{model} is an outcome reward model, with one score for a whole text. Read at each step, its scores would \
             mean nothing. Only process reward models and those trained here can score"
        );
        Ok(match () {
            () if tensors.contains(Head::NAMES[0]) => Self::Trl,
            () if tensors.contains("score.2.weight") => Self::Qwen,
            () if tensors.contains("v_head.summary.weight") => Self::Skywork,
            () if name.contains("math-shepherd") && name.contains("prm") => Self::MathShepherd,
            () if name.contains("llama3.1-8b-prm") => Self::Rlhflow,
            () => bail!(
                "{model} has no reward head: train one with `stepherd train prm`, or if it is a reward model that \
                 answers + or -, give --layout math-shepherd or rlhflow"
            ),
        })
    }

    /// How its makers turn a solution's step scores into one.
    pub fn aggregate(self) -> Aggregate {
        match self {
            Self::Rlhflow | Self::Skywork => Aggregate::Mean,
            Self::MathShepherd | Self::Qwen | Self::Trl => Aggregate::Lowest,
        }
    }

    pub fn head(self, checkpoint: &Checkpoint, tokenizer: &Tokenizer, backend: &Backend) -> Result<Head> {
        let token = |text| tokenizer.encode(text)?.pop().context("the tokenizer has no + or no -");
        match self {
            Self::MathShepherd | Self::Rlhflow => Head::tokens(checkpoint, [token("+")?, token("-")?], backend),
            Self::Qwen => Head::classifier(checkpoint, "score.2", Some("score.0"), backend),
            Self::Skywork => Head::classifier(checkpoint, "v_head.summary", None, backend),
            Self::Trl => Head::classifier(checkpoint, "score", None, backend),
        }
    }
}

/// What followed each step when TRL trained the model in `folder`. It is a newline unless its saved settings say otherwise.
pub fn trl_separator(folder: &Path) -> String {
    // They are a pickle of Python classes, in an uncompressed zip. A string there is `X`, its length and its bytes.
    static FIELD: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        regex::bytes::Regex::new(r"(?s-u)step_separator(?:q.|r.{4})X(.)\x00{3}").expect("the pattern is valid")
    });
    let find = |pickle: Vec<u8>| {
        let field = FIELD.captures(&pickle)?;
        let value = pickle[field.get(0)?.end()..].get(..usize::from(field[1][0]))?;
        String::from_utf8(value.to_vec()).ok()
    };
    std::fs::read(folder.join(TRAINING_ARGUMENTS)).ok().and_then(find).unwrap_or_else(|| "\n".to_owned())
}

/// Whether a released model gives one number for a whole text. Its head can have the very names that a PRM's has.
fn is_outcome_model(checkpoint: &Checkpoint, name: &str) -> Result<bool> {
    let architectures = optional_object(&checkpoint.folder, "config.json")?.remove("architectures").unwrap_or_default();
    let architecture = architectures[0].as_str().unwrap_or_default();
    let has_one_class = |head| anyhow::Ok(checkpoint.tensor(head)?.is_some_and(|weight| weight.dims()[0] == 1));
    Ok(match architecture {
        _ if architecture.ends_with("ForSequenceClassification") => true,
        _ if architecture.ends_with("ForTokenClassification") || architecture.ends_with("ForProcessRewardModel") => {
            false
        }
        // Skywork's PRMs call themselves reward models too.
        _ if checkpoint.names().contains("v_head.summary.weight") => {
            architecture.ends_with("ForRewardModel") && !name.contains("prm")
        }
        _ => has_one_class(Head::NAMES[0])? || has_one_class("score.2.weight")?,
    })
}

/// A step as Math-Shepherd's model card writes it, before its tag: `Step n: ` and its text.
fn numbered_step(step: &str, number: usize) -> String {
    static MARKER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[#* ]*Step ?[0-9]+").expect("the pattern is valid"));
    // Math-Shepherd's own generator ends each step with the tag already.
    let step = step.trim();
    let untagged = step.strip_suffix("ки").filter(|rest| !rest.ends_with(char::is_alphabetic));
    let step = untagged.map_or(step, str::trim_end);
    if MARKER.is_match(step) { step.to_owned() } else { format!("Step {number}: {step}") }
}

/// Builds the tokens and read positions, for training and scoring alike.
#[derive(Clone)]
pub struct Encoder {
    pub tokenizer: Arc<Tokenizer>,
    pub layout: Layout,
    pub card: Option<Card>,
    /// What follows each step under [`Layout::Trl`].
    pub separator: String,
}

impl Encoder {
    /// In the layout that is trained here.
    pub fn new(tokenizer: Arc<Tokenizer>, card: Option<Card>) -> Self {
        Self { tokenizer, layout: Layout::Trl, card, separator: "\n".to_owned() }
    }

    /// Whether it gives one score for a solution, and not one for each step.
    pub fn is_outcome(&self) -> bool {
        self.card.as_ref().is_some_and(|card| card.role == Role::Orm)
    }

    pub fn encode(&self, problem: &str, steps: &[&str]) -> Result<Sequence> {
        let (problem, bos) = (problem.trim(), self.tokenizer.bos_token());
        let mut sequence = match self.layout {
            Layout::MathShepherd => self.math_shepherd(problem, steps)?,
            Layout::Qwen => self.qwen(problem, steps)?,
            Layout::Rlhflow => self.rlhflow(problem, steps)?,
            Layout::Skywork => {
                let newline = self.tokenizer.encode("\n")?.pop().context("the tokenizer has no newline")?;
                self.apart(
                    &[Fixed(bos), User(problem), Fixed("\n")],
                    steps.iter().map(|step| step.split('\n')),
                    &[newline],
                )?
            }
            Layout::Trl => {
                // TRL tokenises the problem alone, and then puts BOS before it.
                let bos = self.tokenizer.bos_before_fresh_text()?;
                let (before, after) =
                    self.card.as_ref().map_or((&*bos, ""), |card| (&card.frame.before, &card.frame.after));
                let separator = self.tokenizer.encode(&self.separator)?;
                ensure!(!separator.is_empty(), "the separator has no tokens");
                self.apart(&[Fixed(before), User(problem), Fixed(after)], steps.iter().map(|&step| [step]), &separator)?
            }
        };
        if self.is_outcome() {
            sequence.reads.drain(..steps.len().saturating_sub(1));
        }
        Ok(sequence)
    }

    /// Each line of each step is tokenised alone and followed by `separator`. A step is read at its very end.
    fn apart<'a>(
        &self,
        opening: &[Piece],
        steps: impl Iterator<Item = impl IntoIterator<Item = &'a str>>,
        separator: &[u32],
    ) -> Result<Sequence> {
        let mut sequence = Sequence { tokens: self.tokenizer.pieces(opening)?.0, reads: Vec::new() };
        for lines in steps {
            for line in lines {
                sequence.tokens.extend(self.tokenizer.pieces(&[User(line)])?.0.iter().chain(separator));
            }
            sequence.reads.push(sequence.tokens.len() - 1);
        }
        Ok(sequence)
    }

    fn math_shepherd(&self, problem: &str, steps: &[&str]) -> Result<Sequence> {
        let steps: Vec<_> = steps.iter().zip(1..).map(|(step, number)| numbered_step(step, number)).collect();
        let mut pieces = vec![User(problem)];
        for (index, step) in steps.iter().enumerate() {
            pieces.extend([Fixed(if index == 0 { " " } else { "\n" }), User(step), Fixed(" ки")]);
        }
        let mut sequence = self.together(&pieces, (1..=steps.len()).map(|step| 3 * step))?;
        // Apart from the text, since SentencePiece puts a space only before the very start of one.
        let bos = self.tokenizer.encode(self.tokenizer.bos_token())?;
        sequence.reads.iter_mut().for_each(|read| *read += bos.len());
        sequence.tokens.splice(..0, bos);
        Ok(sequence)
    }

    fn qwen(&self, problem: &str, steps: &[&str]) -> Result<Sequence> {
        let turns = [("system", QWEN_SYSTEM.to_owned()), ("user", HOLE.to_owned()), ("assistant", HOLE.to_owned())];
        let around = chat::around_holes(&self.tokenizer, &turns, false)?;
        let mut pieces = vec![Fixed(&around[0]), User(problem), Fixed(&around[1])];
        pieces.extend(steps.iter().flat_map(|step| [User(step), Fixed("<extra_0>")]));
        self.together(&pieces, (1..=steps.len()).map(|step| 2 + 2 * step))
    }

    fn rlhflow(&self, problem: &str, steps: &[&str]) -> Result<Sequence> {
        let turns = steps.iter().flat_map(|_| ["user", "assistant"]).map(|role| (role, HOLE.to_owned()));
        let around = chat::around_holes(&self.tokenizer, &turns.collect::<Vec<_>>(), false)?;
        let first = format!("{problem} {}", steps.first().unwrap_or(&""));
        let texts = [&*first].into_iter().chain(steps.iter().skip(1).copied());
        let turns = texts.zip(around.chunks(2));
        let pieces =
            turns.flat_map(|(text, around)| [Fixed(&around[0]), User(text.trim()), Fixed(&around[1]), Fixed("+")]);
        self.together(&pieces.collect::<Vec<_>>(), (0..steps.len()).map(|step| 4 * step + 2))
    }

    /// Tokenised as one text, and read at the last token of each of the pieces `read`.
    fn together(&self, pieces: &[Piece], read: impl Iterator<Item = usize>) -> Result<Sequence> {
        let (tokens, ends) = self.tokenizer.pieces(pieces)?;
        Ok(Sequence { tokens, reads: read.map(|piece| ends[piece].saturating_sub(1)).collect() })
    }
}
