//! A solution's text and where its steps lie in it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Digest;

/// The original text is kept whole, because a completer must continue it byte for byte.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steps {
    text: String,
    spans: Vec<(usize, usize)>,
}

/// New words for a step, or a new step after it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub text: String,
    pub inserts: bool,
}

impl Steps {
    /// Steps that arrive as a list. They are never split or merged.
    pub fn join<S: AsRef<str>>(steps: impl IntoIterator<Item = S>, separator: &str) -> Self {
        let (mut text, mut spans) = (String::new(), Vec::new());
        for step in steps {
            if !spans.is_empty() {
                text.push_str(separator);
            }
            spans.push((text.len(), text.len() + step.as_ref().len()));
            text.push_str(step.as_ref());
        }
        Self { text, spans }
    }

    /// Finds `steps` in `text`, in order. `None` if one is not there.
    pub fn locate<S: AsRef<str>>(text: String, steps: impl IntoIterator<Item = S>) -> Option<Self> {
        let (mut spans, mut end) = (Vec::new(), 0);
        for step in steps {
            let start = end + text[end..].find(step.as_ref())?;
            end = start + step.as_ref().len();
            spans.push((start, end));
        }
        Some(Self { text, spans })
    }

    /// `spans` ascend and do not overlap.
    pub(super) fn at(text: String, spans: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self { text, spans: spans.into_iter().map(|span| (span.start, span.end)).collect() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.spans.iter().map(|&(start, end)| &self.text[start..end])
    }

    /// Where each step lies in the text, in bytes.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.spans.iter().map(|&(start, end)| start..end)
    }

    /// Where each step ends in the text, in bytes.
    pub fn ends(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().map(|&(_, end)| end)
    }

    /// Equal for two texts with the same words, however they are spaced or split.
    pub fn words_digest(&self) -> Digest {
        Digest::of(self.text.split_whitespace())
    }

    /// How many steps the two begin with alike.
    pub fn shared_with(&self, other: &Self) -> usize {
        self.iter().zip(other.iter()).take_while(|(own, other)| own == other).count()
    }

    /// These steps with an edit made at step `number`, and the number of the step that it wrote.
    pub fn edited(&self, number: usize, Edit { text, inserts }: &Edit) -> (Self, usize) {
        let (kept, mut steps) = (number - usize::from(!inserts), Vec::from_iter(self.iter()));
        steps.splice(kept..number, [text.as_str()]);
        let separator = self.spans.get(..2).map_or("\n", |first| &self.text[first[0].1..first[1].0]);
        (Self::join(steps, separator), kept + 1)
    }

    /// The first `count` steps and the separator after them: what a completer continues.
    ///
    /// Spaces at the end are dropped, because tokenizers attach a space to the word that follows it.
    pub fn prefix(&self, count: usize) -> String {
        let gap_before = |index: usize| &self.text[self.spans[index - 1].1..self.spans[index].0];
        let separator = match count {
            0 => return String::new(),
            _ if count < self.len() => gap_before(count),
            1 => "\n",
            _ => gap_before(count - 1),
        };
        [&self.text[..self.spans[count - 1].1], separator.trim_end_matches([' ', '\t'])].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_keeps_the_original_separators() {
        let steps = Steps::locate("a\n\nb\n  c".to_owned(), ["a", "b", "c"]).unwrap();
        let prefixes: Vec<_> = (0..=3).map(|count| steps.prefix(count)).collect();
        assert_eq!(prefixes, ["", "a\n\n", "a\n\nb\n", "a\n\nb\n  c\n"]);
        assert_eq!(Steps::join(["only"], "\n\n").prefix(1), "only\n");
    }

    #[test]
    fn an_edit_replaces_a_step_or_follows_it() {
        let edit = |number, inserts| {
            let (steps, at) = Steps::join(["a", "b"], "\n\n").edited(number, &Edit { text: "x".into(), inserts });
            steps.prefix(at)
        };
        assert_eq!([edit(1, false), edit(2, false)], ["x\n\n", "a\n\nx\n\n"]);
        assert_eq!([edit(0, true), edit(2, true)], ["x\n\n", "a\n\nb\n\nx\n\n"]);
    }

    #[test]
    fn steps_must_be_in_their_text_in_order() {
        assert_eq!(Steps::locate("a b".to_owned(), ["b", "a"]), None);
    }
}
