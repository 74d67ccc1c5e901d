//! Prompt templates, and how one becomes the text around a problem for a given model.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Tokenizer;
use super::chat::{self, HOLE};
use crate::domain::Frame;

const PROBLEM: &str = "{problem}";

/// What `assets/template.toml` holds, and documents.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    system: Option<String>,
    user: String,
    plain: String,
    /// Whether to use the model's chat template. By default, if it was tuned to chat.
    chat: Option<bool>,
    answer_cue: String,
    #[serde(default)]
    stops: Vec<String>,
    #[serde(default)]
    examples: Vec<Example>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    problem: String,
    solution: String,
}

impl Template {
    pub const DEFAULT: &str = include_str!("../../assets/template.toml");

    pub fn parse(text: &str) -> Result<Self> {
        let template: Self = toml::from_str(text)?;
        for (field, text) in [("user", &template.user), ("plain", &template.plain)] {
            ensure!(text.matches(PROBLEM).count() == 1, "`{field}` must hold {PROBLEM} once");
        }
        ensure!(
            crate::answer::marks_answer(&format!("{} 1", template.answer_cue)),
            "the checker does not read {:?} as marking an answer: use a cue such as \"The answer is:\" or \"####\"",
            template.answer_cue
        );
        ensure!(template.stops.iter().all(|stop| !stop.is_empty()), "a stop string cannot be empty");
        Ok(template)
    }

    /// The default without its examples, which a model that is being trained has no need of.
    pub fn bare() -> Result<Self> {
        Ok(Self { examples: Vec::new(), ..Self::parse(Self::DEFAULT)? })
    }

    /// Whether this model gets the chat form, and not the plain one.
    pub fn is_chat(&self, tokenizer: &Tokenizer) -> Result<bool> {
        ensure!(
            self.chat != Some(true) || tokenizer.chat_template.is_some(),
            "the template sets `chat = true`, and the model has no chat template"
        );
        self.chat.map_or_else(|| chat::is_chat_model(tokenizer), Ok)
    }

    /// The examples, then the problem's place, then the start of a reply that is left open.
    pub fn frame(&self, tokenizer: &Tokenizer) -> Result<Frame> {
        let around = if self.is_chat(tokenizer)? {
            chat::around_holes(tokenizer, &self.turns(), true)?
        } else {
            self.plain(&tokenizer.opening).split(HOLE).map(str::to_owned).collect()
        };
        let (answer_cue, stops) = (self.answer_cue.clone(), self.stops.clone());
        Ok(Frame { before: around[0].clone(), after: around[1].clone(), answer_cue, stops })
    }

    fn plain(&self, opening: &str) -> String {
        let ask = |problem: &str| self.plain.replace(PROBLEM, problem.trim());
        let examples = self.examples.iter().map(|example| ask(&example.problem) + example.solution.trim());
        let parts: Vec<_> = self.system.iter().cloned().chain(examples).chain([ask(HOLE)]).collect();
        opening.to_owned() + &parts.join("\n\n")
    }

    fn turns(&self) -> Vec<(&'static str, String)> {
        let ask = |problem: &str| ("user", self.user.replace(PROBLEM, problem.trim()));
        let system = self.system.iter().map(|system| ("system", system.clone()));
        let solved = |example: &Example| [ask(&example.problem), ("assistant", example.solution.trim().to_owned())];
        system.chain(self.examples.iter().flat_map(solved)).chain([ask(HOLE)]).collect()
    }
}
