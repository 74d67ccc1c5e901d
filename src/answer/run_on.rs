//! Finds where a response stops answering its own problem and runs on into a new one.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::find::marked;
use super::pattern;

/// Places tried where a new question might begin.
const MAX_QUESTIONS: usize = 8;

/// The response without any new question that it runs on into.
pub fn own_part(response: &str) -> &str {
    static BOUNDARY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"\n[ #*\[]*(?:(?:New |Next )?(?:Question|Problem|Exercise|Q|User|Human|Instruction)",
            r" ?[0-9]*(?:\**:|\]|\.|\** *\r?\n))",
            r"| Question:|<\|(?:im_start|im_end|endoftext|eot_id)\|>|</s>|\? *\r?\n"
        ))
    });
    let candidates = BOUNDARY.find_iter(response).filter_map(|boundary| {
        let before = &response[..boundary.start()];
        let after = &response[boundary.end()..];
        if boundary.as_str().starts_with('?') {
            let (earlier, line) = before.rsplit_once('\n')?;
            return is_word_problem(line).then_some((earlier, Boundary::Unheaded { line, after }));
        }
        let is_aside = boundary.as_str().ends_with(':') && is_aside(after);
        (!is_aside).then_some((before, Boundary::Heading(boundary.as_str())))
    });
    let mut candidates = candidates.take(MAX_QUESTIONS);
    candidates.find(|(before, boundary)| boundary.ends(before)).map_or(response, |(before, _)| before)
}

enum Boundary<'a> {
    /// `Question:` and the like, or a token that ends a turn.
    Heading(&'a str),
    /// A line that reads like a word problem, and the text after it.
    Unheaded { line: &'a str, after: &'a str },
}

impl Boundary<'_> {
    /// Whether the response's own solution is over by the end of `before`.
    fn ends(&self, before: &str) -> bool {
        match *self {
            Self::Heading(heading) => {
                // Working that stopped with no answer must not take the next question's either.
                let has_working = heading.contains("Question") && before.ends_with('\n') && before.contains('=');
                has_working || marked(before).is_some()
            }
            Self::Unheaded { line, after } => {
                let Some(own) = marked(before) else { return false };
                // A model that runs on repeats its pattern. A box after a remark in passing is the real answer.
                let is_overruled = !own.is_boxed() && marked(after).is_some_and(|later| later.is_boxed());
                !is_overruled && !shares_a_subject(before, line)
            }
        }
    }
}

/// Whether a line sets a scene with numbers and then asks about it. The solver's own doubts do not.
fn is_word_problem(line: &str) -> bool {
    static SCENE_THEN_QUESTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i-u)[.,] [a-z0-9 ,']*\b(?:how (?:many|much|long|far|old)|what)\b"));
    static REFLECTS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i-u)\b(?:wait|but|hmm|so|we|i|let|check|actually|answer|boxed|those|these|what about|what if)\b")
    });
    line.contains(|c: char| c.is_ascii_digit()) && SCENE_THEN_QUESTION.is_match(line) && !REFLECTS.is_match(line)
}

/// Whether the text after a heading is the solver's own remark, as in "Problem: that misses a row."
fn is_aside(after_heading: &str) -> bool {
    let line = after_heading.lines().next().unwrap_or_default().trim_start();
    line.starts_with(char::is_lowercase) && !line.contains(|c: char| c.is_ascii_digit() || c == '$')
}

/// Whether `question` asks about something that the working has named.
fn shares_a_subject(working: &str, question: &str) -> bool {
    const COMMON: &str = "many much long what have does there they their them that this with from each more than \
                          left total then were will after before number";
    let content_words = |text: &str| {
        let words = text.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 3).map(str::to_lowercase);
        words.filter(|word| !super::word::among(word, COMMON)).collect::<HashSet<_>>()
    };
    !content_words(question).is_disjoint(&content_words(working))
}
