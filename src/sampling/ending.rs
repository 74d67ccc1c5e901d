//! Where a sample's text ends. Local and remote samples are cut by the same rule.

use std::sync::Arc;

use crate::answer::marks_answer;
use crate::domain::Frame;

#[derive(Debug, Clone)]
pub enum Ending {
    /// Only at the token limit, whatever the model writes. For benchmarks.
    Never,
    /// After the line with the answer, or before a stop string.
    Solution(Arc<Frame>),
    /// After the first line that has any text.
    Line,
    /// At whichever of those two comes first.
    Step(Arc<Frame>),
}

impl Ending {
    /// The length to keep, if `text` has reached its end.
    pub fn cut(&self, text: &str) -> Option<usize> {
        let mut lines = text.match_indices('\n').scan(0, |start, (end, _)| {
            let line = &text[std::mem::replace(start, end + 1)..end];
            Some((line, end))
        });
        match self {
            Self::Never => None,
            Self::Step(frame) => {
                [Self::Solution(frame.clone()), Self::Line].iter().filter_map(|one| one.cut(text)).min()
            }
            Self::Line => lines.find(|(line, _)| !line.trim().is_empty()).map(|(_, end)| end),
            Self::Solution(frame) => {
                let answered = lines.find(|(line, _)| line.contains(&frame.answer_cue) && marks_answer(line));
                // The prompt ends a line, so a stop string that starts one can also match at the very beginning.
                let find = |stop: &String| match stop.strip_prefix('\n') {
                    Some(rest) if !rest.is_empty() && text.starts_with(rest) => Some(0),
                    _ => text.find(stop),
                };
                frame.stops.iter().filter_map(find).chain(answered.map(|(_, end)| end)).min()
            }
        }
    }

    pub fn stops(&self) -> &[String] {
        match self {
            Self::Solution(frame) | Self::Step(frame) => &frame.stops,
            Self::Never | Self::Line => &[],
        }
    }

    /// Whether a token with this text could complete an ending. Most cannot, and then nothing needs decoding.
    pub fn may_follow(&self, piece: &str) -> bool {
        let closes_stop = |c| c == char::REPLACEMENT_CHARACTER || self.stops().iter().any(|stop| stop.ends_with(c));
        piece.contains(|c| c == '\n' || closes_stop(c))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(text: &str) -> Option<&str> {
        let (answer_cue, stops) = ("The answer is:".to_owned(), vec!["\nProblem:".to_owned()]);
        let frame = Frame { before: String::new(), after: String::new(), answer_cue, stops };
        Ending::Solution(Arc::new(frame)).cut(text).map(|end| &text[..end])
    }

    #[test]
    fn a_solution_ends_with_its_finished_answer_line() {
        assert_eq!(kept("2 + 2 = 4.\nThe answer is: 4\nAnother"), Some("2 + 2 = 4.\nThe answer is: 4"));
        assert_eq!(kept("2 + 2 = 4.\nThe answer is: 4"), None);
        assert_eq!(kept("Let us see.\nIt is \\boxed{3} so far.\n"), None);
    }

    #[test]
    fn a_solution_ends_before_a_new_problem() {
        assert_eq!(kept("So 7.\n\nProblem: Ann\nThe answer is: 9\n"), Some("So 7.\n"));
        assert_eq!(kept("Problem: Ann"), Some(""));
    }
}
