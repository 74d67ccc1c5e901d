//! Finds the steps that close a solution with its final answer.

use std::ops::Range;

use super::find::find;
use super::run_on::own_part;
use super::{Reading, equivalent};
use crate::domain::{Steps, reply_start};

/// The numbers, from 1, of the closing statement of the final answer and of any repeats next to it.
///
/// These steps are terminal: they take the solution's own outcome and need no rollouts. The range is empty if the
/// solution states no answer, or if more working follows its last one.
pub fn terminal_steps(steps: &Steps) -> Range<usize> {
    let after_last = steps.len() + 1;
    closing_indexes(steps).map_or(after_last..after_last, |indexes| indexes.start + 1..indexes.end + 1)
}

fn closing_indexes(steps: &Steps) -> Option<Range<usize>> {
    let text = steps.text();
    let answer = find(text, Reading::Stated)?.answer;
    let reply = reply_start(text, false)?;
    let spans = steps.spans().collect::<Vec<_>>();
    let stating = spans.iter().position(|span| span.end >= answer.span.end)?;

    let repeats_answer = |span: &&Range<usize>| {
        let after_thinking = &text[span.start.clamp(reply, span.end.max(reply))..span.end.max(reply)];
        find(after_thinking, Reading::Stated).is_some_and(|found| {
            found.answer.text == answer.text || equivalent(&found.answer.text, &answer.text) == Some(true)
        })
    };
    let start = stating - spans[..stating].iter().rev().take_while(repeats_answer).count();
    let end = stating + 1 + spans[stating + 1..].iter().take_while(repeats_answer).count();

    // A sign-off such as "I hope it is correct" leaves the solution closed. Numbers or formulas reopen it.
    let own_end = reply + own_part(&text[reply..]).len();
    let afterwards = text.get(spans[end - 1].end..own_end).unwrap_or_default();
    let has_more_working = afterwards.contains(|c: char| c.is_numeric() || c == '=');
    (!has_more_working).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terminal(steps: &[&str]) -> Vec<usize> {
        terminal_steps(&Steps::join(steps, "\n\n")).collect()
    }

    #[test]
    fn the_closing_statement_and_its_repeats_are_terminal() {
        assert_eq!(terminal(&["3 + 4 = 7", "The answer is: 7"]), [2]);
        assert_eq!(terminal(&["3 + 4 = 7", "#### 7", "The answer is: 7.0"]), [2, 3]);
        assert_eq!(terminal(&["3 + 4 = 7", "So \\boxed{7}.", "I hope it is correct."]), [2]);
        assert_eq!(terminal(&["The answer is: 7", "Question: What is 2 + 2?", "The answer is: 4"]), [1]);
    }

    #[test]
    fn an_answer_on_the_way_is_not_terminal() {
        assert_eq!(terminal(&["Maybe the answer is 7.", "No: 3 * 3 = 9.", "The answer is 9."]), [3]);
        assert_eq!(terminal(&["The answer is 7.", "Wait, the answer is 9."]), [2]);
        assert_eq!(terminal(&["The answer is 9.", "Check: 3 * 3 = 9.", "The answer is 9."]), [3]);
        assert_eq!(terminal(&["A: (0, 0)", "C: (7, 0)", "The answer is 7."]), [3]);
        assert_eq!(terminal(&["The answer is 7.", "Check: 3 + 4 = 7."]), [0; 0]);
    }

    #[test]
    fn nothing_inside_a_think_block_is_terminal() {
        assert_eq!(terminal(&["<think>", "The answer is 9.\n</think>", "\\boxed{9}"]), [3]);
        assert_eq!(terminal(&["<think>", "The answer is 9."]), [0; 0]);
    }
}
