//! Cutting a solution's text into steps.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::Steps;

/// Where one step ends and the next begins.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Splitter {
    Lines,
    BlankLines,
    /// Before each `Step n:`.
    Markers,
    /// Before each match, or before its group named `cut`. The matched text stays in the steps.
    Regex(Regex),
}

fn built_in(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a built-in pattern is valid")
}

static BLANK_LINE: LazyLock<Regex> = LazyLock::new(|| built_in(r"\n\s*\n"));

/// Within a line a marker needs its capital and its colon, so that "as in step 1." stays whole.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    built_in(r"(?m)^[ \t#*_]*(?i:step) ?[0-9]+[*_]*(?:[:.)]|\s*$)|[.!?$][ \t]+(?<cut>\**Step [0-9]+:)")
});

/// A heading, a step's number or a rule, alone on its line. `#### 18` is an answer, not a heading.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    built_in(r"^(?:#{1,3} .*|(?:#+ |\*\*)(?i:step) ?[0-9]+[^*]*\**|(?i:step) ?[0-9]+\.?|[-*_=]{3,})$")
});

/// What opens a block. `\\` and `\$` are matched only to be passed over, as in `\\[2pt]`.
static OPENER: LazyLock<Regex> = LazyLock::new(|| {
    let environments = "align(?:ed|at)?|equation|eqnarray|gather(?:ed)?|multline|split|displaymath|array|cases|tabular";
    built_in(&format!(r"\\[\\$\[]|\$\$|`{{3,}}|\[asy\]|\\begin\{{(?:{environments}|[pbBvV]?matrix)\*?\}}"))
});

impl Splitter {
    /// Every character but white space ends up in exactly one step. Blank text has no steps.
    pub fn split(&self, text: &str) -> Steps {
        let blocks = blocks(text);
        let block_before = |at: usize| blocks[..blocks.partition_point(|block| block.start < at)].last();
        let cuts = self.cuts(text).into_iter().filter(|&cut| block_before(cut).is_none_or(|block| block.end <= cut));

        let (mut spans, mut start, mut previous) = (Vec::<Range<usize>>::new(), 0, "");
        for end in cuts.chain([text.len()]) {
            let piece = text[start..end].trim();
            let piece_start = end - text[start..end].trim_start().len();
            start = end;
            if piece.is_empty() {
                continue;
            }
            let opens_block = blocks.binary_search_by_key(&piece_start, |block| block.start).is_ok();
            match spans.last_mut() {
                Some(span) if leads_in(previous, opens_block) => span.end = piece_start + piece.len(),
                _ => spans.push(piece_start..piece_start + piece.len()),
            }
            previous = piece;
        }
        Steps::at(text.to_owned(), spans)
    }

    /// Ascending byte positions at which a step may begin.
    fn cuts(&self, text: &str) -> Vec<usize> {
        let pattern = match self {
            Self::Lines => return text.match_indices('\n').map(|(at, _)| at).collect(),
            Self::BlankLines => &BLANK_LINE,
            Self::Markers => &MARKER,
            Self::Regex(pattern) => pattern,
        };
        pattern.captures_iter(text).filter_map(|found| Some(found.name("cut").or(found.get(0))?.start())).collect()
    }
}

/// Whether `piece` only introduces what follows: "We compute:", a heading, or a sentence that runs into a block.
fn leads_in(piece: &str, block_follows: bool) -> bool {
    let line = piece.rsplit('\n').next().unwrap_or(piece).trim_start();
    line.trim_end_matches(['*', '_']).ends_with([':', '：'])
        || (HEADING.is_match(line) && !line.contains(r"\boxed"))
        || (block_follows && line.ends_with(|last: char| last.is_alphabetic() || last == ','))
}

/// Display maths and code, in order.
///
/// Maths that never closes is taken for a stray sign, and code that never closes for a truncated block.
fn blocks(text: &str) -> Vec<Range<usize>> {
    let (mut blocks, mut from) = (Vec::new(), 0);
    // Searching again for a closer that is not there would take quadratic time.
    let mut unclosed = HashSet::new();
    while let Some(found) = OPENER.find_at(text, from) {
        let opener = found.as_str();
        from = found.end();
        let closer = match opener {
            r"\\" | r"\$" => continue,
            "$$" if joins_inline_maths(&text[..found.start()], &text[from..]) => continue,
            _ if unclosed.contains(opener) => continue,
            r"\[" => r"\]".to_owned(),
            "[asy]" => "[/asy]".to_owned(),
            _ => opener.replace("begin", "end"),
        };
        from = match text[from..].find(&closer) {
            Some(at) => from + at + closer.len(),
            None if opener.starts_with('`') => text.len(),
            None => {
                unclosed.insert(opener);
                continue;
            }
        };
        blocks.push(found.start()..from);
    }
    blocks
}

/// Whether a `$$` is the middle of `$a$$b$`: the nearest dollar on each side is single and on the same line.
fn joins_inline_maths(before: &str, after: &str) -> bool {
    fn single_dollar(side: impl Iterator<Item = char>) -> bool {
        let mut rest = side.skip_while(|c| !matches!(c, '$' | '\n'));
        rest.next() == Some('$') && rest.next() != Some('$')
    }
    single_dollar(before.chars().rev()) && single_dollar(after.chars())
}

impl FromStr for Splitter {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match (text, text.strip_prefix("regex:")) {
            ("lines", _) => Self::Lines,
            ("blank-lines", _) => Self::BlankLines,
            ("markers", _) => Self::Markers,
            (_, Some(pattern)) => {
                let regex = RegexBuilder::new(pattern).multi_line(true).build();
                let regex = regex.map_err(|error| anyhow!("the pattern cannot be used: {error}"))?;
                ensure!(!pattern.is_empty(), "the pattern after `regex:` is empty");
                Self::Regex(regex)
            }
            _ => bail!("{text:?} is not a splitter: use lines, blank-lines, markers or regex:PATTERN"),
        })
    }
}

impl fmt::Display for Splitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lines => f.write_str("lines"),
            Self::BlankLines => f.write_str("blank-lines"),
            Self::Markers => f.write_str("markers"),
            Self::Regex(pattern) => write!(f, "regex:{pattern}"),
        }
    }
}

impl TryFrom<String> for Splitter {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Splitter> for String {
    fn from(splitter: Splitter) -> Self {
        splitter.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPLITTERS: [&str; 5] = ["lines", "blank-lines", "markers", r"regex:\.(?<cut>\s)", "regex:x*"];

    #[track_caller]
    fn check(splitter: &str, text: &str, expected: &[&str]) {
        assert_eq!(splitter.parse::<Splitter>().unwrap().split(text).iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn each_splitter_cuts_where_it_says() {
        check("lines", " a \r\n\r\nb\n#### 18\nThe answer is: 18\n", &["a", "b", "#### 18", "The answer is: 18"]);
        check("blank-lines", "a\nb\r\n \r\nc", &["a\nb", "c"]);
        check(
            "markers",
            "Step 1: a\nb. Step 2: see step 1.\n## step 3. c",
            &["Step 1: a\nb.", "Step 2: see step 1.", "## step 3. c"],
        );
        check(r"regex:^\d\)", "1) a 2) b\n2) c", &["1) a 2) b", "2) c"]);
        check(r"regex:\.(?<cut> )", "It is 1.5. So 3.", &["It is 1.5.", "So 3."]);
        check("lines", " \n", &[]);
    }

    #[test]
    fn a_lead_in_joins_what_follows() {
        check("lines", "So 18.\nThe answer is:\n18", &["So 18.", "The answer is:\n18"]);
        check(
            "lines",
            "## Step 1: Add\n**We compute:**\n1 + 1\nNext:",
            &["## Step 1: Add\n**We compute:**\n1 + 1", "Next:"],
        );
        check("blank-lines", "We have\n\n$$x$$\n\n# Answer\n\n2", &["We have\n\n$$x$$", "# Answer\n\n2"]);
    }

    #[test]
    fn stray_signs_open_no_block() {
        check("lines", "$a$$b$.\nIt costs \\$$5$.\n$c$$d$.", &["$a$$b$.", r"It costs \$$5$.", "$c$$d$."]);
        check("lines", "a \\\\[2pt]\nb \\]\nc $$\nd", &[r"a \\[2pt]", r"b \]", "c $$", "d"]);
        check("lines", "It costs $5, so $$x\n= 5$$\nDone.", &["It costs $5, so $$x\n= 5$$", "Done."]);
        check("lines", "Run it.\n```\na\nb", &["Run it.", "```\na\nb"]);
    }

    #[test]
    fn names_read_back_and_bad_ones_are_refused() {
        for name in SPLITTERS {
            let splitter: Splitter = serde_json::from_value(name.into()).unwrap();
            assert_eq!(serde_json::to_value(splitter).unwrap(), name);
        }
        for name in ["words", "regex:", "regex:("] {
            assert!(name.parse::<Splitter>().is_err(), "{name}");
        }
    }

    fn draw(random: &mut fastrand::Rng, parts: &[&str]) -> String {
        (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]).collect()
    }

    const PROSE: [&str; 10] = ["x = 1. ", "\n", "\n\n", "\r\n", "Step 2: ", "so:", "é√2", "\u{a0}", "# Title", "word"];

    #[test]
    fn no_text_is_lost() {
        let parts = [&PROSE[..], &["$", "$$", r"\[", r"\]", "\\", "```", r"\begin{cases}", r"\end{cases}"]].concat();
        let (mut random, ink) = (fastrand::Rng::with_seed(1), |text: &str| text.split_whitespace().collect::<String>());
        for splitter in SPLITTERS.map(|name| name.parse::<Splitter>().unwrap()) {
            for _ in 0..1000 {
                let text = draw(&mut random, &parts) + &draw(&mut random, &parts);
                let steps = splitter.split(&text);
                assert_eq!(steps.text(), text);
                assert_eq!(steps.iter().map(ink).collect::<String>(), ink(&text), "{splitter} on {text:?}");
                assert!(steps.iter().all(|step| !step.is_empty() && step == step.trim()), "{splitter} on {text:?}");
            }
        }
    }

    #[test]
    fn a_block_is_never_split() {
        let fences = [("$$", "$$"), (r"\[", r"\]"), ("```py", "```"), (r"\begin{align*}", r"\end{align*}")];
        let mut random = fastrand::Rng::with_seed(2);
        for splitter in SPLITTERS.map(|name| name.parse::<Splitter>().unwrap()) {
            for _ in 0..500 {
                let blocks = [(); 3].map(|()| {
                    let (open, close) = fences[random.usize(..fences.len())];
                    format!("{open} {} {close}", draw(&mut random, &PROSE))
                });
                let text: String =
                    blocks.iter().map(|block| format!("{} {block} ", draw(&mut random, &PROSE))).collect();
                let steps = splitter.split(&text);
                let whole = |block: &String| steps.iter().any(|step| step.contains(block));
                assert!(blocks.iter().all(whole), "{splitter} on {text:?}");
            }
        }
    }
}
