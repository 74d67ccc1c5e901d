//! LaTeX as readable Unicode. What it does not know stays as it is written, and what could be misread gets brackets.

mod formula;
mod symbols;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use formula::Formula;

/// Noncharacters, which carry a mark through the conversion.
const MARKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Maths {
    #[default]
    Drawn,
    Source,
}

impl Maths {
    /// Prose with formulas in it.
    pub fn text(self, text: &str) -> String {
        if self == Self::Source {
            return text.to_owned();
        }
        let (mut drawn, mut rest) = (String::new(), text);
        while let Some(start) = rest.find(['$', '\\']) {
            drawn += &rest[..start];
            rest = &rest[start..];
            if let Some((inside, after)) = delimited(rest) {
                drawn += Formula::whole(inside).trim_matches(' ');
                rest = after;
            } else if let Some((command, after)) = Formula::command_in_prose(rest, &drawn) {
                drawn += &command;
                rest = after;
            } else {
                drawn += &rest[..1];
                rest = &rest[1..];
            }
        }
        drawn + rest
    }

    /// An answer, which may be a formula with nothing around it.
    pub fn answer(self, answer: &str) -> String {
        if self == Self::Source || answer.contains('$') { self.text(answer) } else { Formula::whole(answer) }
    }

    /// The text, and where the bytes in `mark` have gone.
    pub fn marked(self, text: &str, mark: Range<usize>) -> (String, Range<usize>) {
        let (Some(before), Some(inside), Some(after)) =
            (text.get(..mark.start), text.get(mark.clone()), text.get(mark.end..))
        else {
            return (self.text(text), 0..0);
        };
        let drawn = self.text(&format!("{before}{}{inside}{}{after}", MARKS[0], MARKS[1]));
        let place = |mark: char| drawn.find(mark).map_or(0, |at| drawn[..at].replace(MARKS, "").len());
        (drawn.replace(MARKS, ""), place(MARKS[0])..place(MARKS[1]))
    }
}

/// The formula that `text` starts with, and what follows it.
fn delimited(text: &str) -> Option<(&str, &str)> {
    for (open, close) in [("$$", "$$"), ("\\[", "\\]"), ("\\(", "\\)")] {
        if let Some(inside) = text.strip_prefix(open) {
            return inside.split_once(close);
        }
    }
    if let Some(name) = text.strip_prefix("\\begin") {
        let close = format!("\\end{}", &name[..=name.find('}')?]);
        return Some(text.split_at(text.find(&close)? + close.len()));
    }
    let rest = text.strip_prefix('$')?;
    let (end, _) = rest.match_indices('$').find(|&(at, _)| !rest[..at].ends_with('\\'))?;
    let (inside, after) = (&rest[..end], &rest[end + 1..]);
    // Two prices are not a formula: the second dollar sign follows a space, or has its amount after it.
    let is_price = after.trim_start_matches(MARKS).starts_with(|c: char| c.is_ascii_digit() || c == '<');
    let is_tight = inside.trim() == inside || inside.contains(['\\', '^', '_']);
    (is_tight && !is_price && !inside.contains("\n\n")).then_some((inside, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_drawn_so_that_they_cannot_be_misread() {
        for (source, drawn) in [
            (r"Let $x^2 + y_1 \le \frac{\pi}{2}$.", "Let x² + y₁ ≤ π/2."),
            (r"\[\frac{a+b}{2c} = \sqrt{x+1} \cdot \sqrt[3]{8}\]", "(a+b)/(2c) = √(x+1) · ∛8"),
            (r"$\frac12x$, $2\frac{1}{2}$, $3 \div \frac{1}{4}$, $\frac{1}{2}^3$", "(1/2)x, 2 1/2, 3 ÷ (1/4), (1/2)³"),
            (
                r"$\sqrt{2}x$ and $\frac{\frac12}{3}$ and $e^{i\pi}$ and $2^{10}$",
                "√(2)x and (1/2)/3 and e^(iπ) and 2¹⁰",
            ),
            (r"\(\left( 90^\circ \right) \sin x \in \mathbb{R}\)", "( 90° ) sin x ∈ ℝ"),
            (r"So \boxed{\dfrac{3}{4}\text{ cm}}", "So ⟦3/4 cm⟧"),
            (r"$\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} \binom{5}{2}$", "(1, 2; 3, 4) C(5, 2)"),
            ("\\begin{align*}\nx &= 1 \\\\\ny &= 2\n\\end{align*}", "x = 1\ny = 2"),
            (r"$\weird{a}{b} + 1{,}000 \not\equiv 2 \pmod{7}$", r"\weird{a}{b} + 1,000 ≢ 2 (mod 7)"),
        ] {
            assert_eq!(Maths::Drawn.text(source), drawn);
            assert_eq!(Maths::Source.text(source), source);
        }
    }

    #[test]
    fn prices_and_paths_are_not_formulas() {
        for text in
            ["Each costs $3, so 6 * $3 = $18.", "$80-$20=$<<80-20=60>>60", r"C:\new\to_do x^2", "ends in $", "a \\"]
        {
            assert_eq!(Maths::Drawn.text(text), text);
        }
        assert_eq!(Maths::Drawn.text(r"It is \$5, or $\$x$."), "It is $5, or $x.");
    }

    #[test]
    fn a_mark_follows_its_text() {
        let (drawn, mark) = Maths::Drawn.marked(r"So $\boxed{\frac{1}{2}}$.", 11..22);
        assert_eq!((&*drawn, &drawn[mark]), ("So ⟦1/2⟧.", "1/2"));
    }

    #[test]
    fn any_text_ends_without_a_panic() {
        let parts = [
            "\\frac", "\\sqrt", "\\begin", "\\end", "\\left", "\\text", "{", "}", "[", "]", "^", "_", "$", "\\", "é",
            "&", " ", "1",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..12).map(|_| parts[random.usize(..parts.len())]).collect();
            assert!(Maths::Drawn.text(&text).len() + Maths::Drawn.answer(&text).len() < 1000, "{text}");
        }
        assert!(Maths::Drawn.answer(&"\\sqrt{".repeat(100_000)).contains("\\sqrt{\\sqrt{"));
    }
}
