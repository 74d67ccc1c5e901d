//! Where a sample's text ends. Local and remote samples are cut by the same rule.

use std::sync::Arc;

use crate::answer::marks_answer;
use crate::domain::{Frame, reply_start};

#[derive(Debug, Clone)]
pub enum Ending {
    /// Only at the token limit, whatever the model writes. For benchmarks.
    Never,
    /// After the line with the answer, or before a stop string.
    Solution(Prompted),
    /// After the first line that has any text.
    Line,
    /// At whichever of those two comes first.
    Step(Prompted),
}

/// What a sample's ending takes from its prompt.
#[derive(Debug, Clone)]
pub struct Prompted {
    frame: Arc<Frame>,
    /// The prompt leaves a `<think>` block open.
    in_thinking: bool,
}

impl Prompted {
    pub fn new(frame: Arc<Frame>, prefix: &str) -> Self {
        Self { in_thinking: frame.ends_in_thinking(prefix), frame }
    }

    fn cut(&self, text: &str) -> Option<usize> {
        // An answer inside `<think>` may yet be taken back, so it ends nothing.
        let mut in_thinking = self.in_thinking;
        let answered = finished_lines(text).find(|(line, _)| {
            let reply = reply_start(line, in_thinking).map(|start| &line[start..]);
            in_thinking = reply.is_none();
            reply.is_some_and(|reply| reply.contains(&self.frame.answer_cue) && marks_answer(reply))
        });
        // The prompt ends a line, so a stop string that starts one can also match at the very beginning.
        let find = |stop: &String| match stop.strip_prefix('\n') {
            Some(rest) if !rest.is_empty() && text.starts_with(rest) => Some(0),
            _ => text.find(stop),
        };
        self.frame.stops.iter().filter_map(find).chain(answered.map(|(_, end)| end)).min()
    }
}

/// Each line that a newline has ended, with that newline's position.
fn finished_lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    text.match_indices('\n').scan(0, |start, (end, _)| {
        let line = &text[std::mem::replace(start, end + 1)..end];
        Some((line, end))
    })
}

impl Ending {
    /// The length to keep, if `text` has reached its end.
    pub fn cut(&self, text: &str) -> Option<usize> {
        match self {
            Self::Never => None,
            Self::Solution(prompted) => prompted.cut(text),
            Self::Line => finished_lines(text).find(|(line, _)| !line.trim().is_empty()).map(|(_, end)| end),
            Self::Step(prompted) => prompted.cut(text).into_iter().chain(Self::Line.cut(text)).min(),
        }
    }

    /// Whether a whole sample stops inside `<think>`. It then counts as truncated, whatever stopped it.
    pub fn is_still_thinking(&self, text: &str) -> bool {
        matches!(self, Self::Solution(prompted) if reply_start(text, prompted.in_thinking).is_none())
    }

    pub fn stops(&self) -> &[String] {
        match self {
            Self::Solution(prompted) | Self::Step(prompted) => &prompted.frame.stops,
            Self::Never | Self::Line => &[],
        }
    }

    /// Whether the newest token could have completed an ending. Most cannot, and then nothing needs decoding.
    ///
    /// `pieces` are the texts of the sample's tokens, each decoded alone, from the newest back.
    pub fn may_be_reached<'a>(&self, mut pieces: impl Iterator<Item = &'a str>) -> bool {
        let newest = pieces.next().unwrap_or_default();
        let closes_stop = |c| c == char::REPLACEMENT_CHARACTER || self.stops().iter().any(|stop| stop.ends_with(c));
        if !newest.contains(|c| c == '\n' || closes_stop(c)) {
            return false;
        }
        let Self::Solution(prompted) = self else { return !matches!(self, Self::Never) };

        // The last line, and enough before it for any stop string.
        let longest_stop = self.stops().iter().map(String::len).max().unwrap_or(0);
        let mut tail = vec![newest];
        let (mut bytes, mut has_line_start) = (0, false);
        for piece in pieces {
            tail.push(piece);
            bytes += piece.len();
            has_line_start |= piece.contains('\n');
            if has_line_start && bytes >= longest_stop {
                break;
            }
        }
        let tail: String = tail.into_iter().rev().collect();
        let mut marks = self.stops().iter().chain([&prompted.frame.answer_cue]);
        // A character that spans tokens is lost when each is decoded alone, and a decoder may move spaces. So only a
        // mark's ASCII words are looked for.
        marks.any(|mark| mark.split(|c: char| !c.is_ascii_graphic()).all(|word| tail.contains(word)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(prefix: &str) -> Ending {
        let (answer_cue, stops) = ("The answer is:".to_owned(), vec!["\nProblem:".to_owned()]);
        let frame = Frame { before: String::new(), after: String::new(), answer_cue, stops };
        Ending::Solution(Prompted::new(Arc::new(frame), prefix))
    }

    fn kept(text: &str) -> Option<&str> {
        ending("").cut(text).map(|end| &text[..end])
    }

    #[test]
    fn an_answer_inside_a_think_block_ends_nothing() {
        let thought = "The answer is: 7\nWait, no.\n</think>\nThe answer is: 9";
        assert_eq!(kept(&format!("<think>\n{thought}\nMore")), Some(&*format!("<think>\n{thought}")));
        assert_eq!(ending("<think>\nSo\n").cut(&format!("{thought}\nMore")), Some(thought.len()));
        assert!(ending("<think>\nSo\n").is_still_thinking("The answer is: 7"));
        assert!(!ending("<think>\nSo\n</think>\n").is_still_thinking("The answer is: 7"));
    }

    #[test]
    fn a_solution_ends_with_its_finished_answer_line() {
        assert_eq!(kept("2 + 2 = 4.\nThe answer is: 4\nAnother"), Some("2 + 2 = 4.\nThe answer is: 4"));
        assert_eq!(kept("2 + 2 = 4.\nThe answer is: 4"), None);
        assert_eq!(kept("Let us see.\nIt is \\boxed{3} so far.\n"), None);
    }

    #[test]
    fn an_ending_is_suspected_at_the_token_that_completes_it_and_not_at_a_plain_line() {
        let suspected = |pieces: &[&str]| ending("").may_be_reached(pieces.iter().copied().rev());
        assert!(suspected(&["So", " 4", ".\n", "The", " answer", " is", ":", " 4", "\n"]));
        assert!(suspected(&["So", " 4", "\n", "Pro", "blem", ":"]) && suspected(&["Problem", ":"]));
        assert!(suspected(&["The answer is:", " \u{fffd}", "\u{fffd}", ".\nSo"]));
        assert!(!suspected(&["So", " 4", ".\n", "Then", " 5", ".\n"]) && !suspected(&["The answer is:", " 4"]));
    }

    #[test]
    fn a_solution_ends_before_a_new_problem() {
        assert_eq!(kept("So 7.\n\nProblem: Ann\nThe answer is: 9\n"), Some("So 7.\n"));
        assert_eq!(kept("Problem: Ann"), Some(""));
    }
}
