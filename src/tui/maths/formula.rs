//! One formula, from LaTeX to a line of Unicode.

use super::symbols::{self, BLACKBOARD, SUBSCRIPTS, SUPERSCRIPTS};

/// Anything nested deeper stays as it is written.
const DEPTH: usize = 24;

pub struct Formula<'a> {
    rest: &'a str,
    depth: usize,
    /// What `&` and `\\` become here.
    breaks: [&'static str; 2],
}

impl<'a> Formula<'a> {
    pub fn whole(source: &'a str) -> String {
        Self::over(source).all()
    }

    /// The command that `text` starts with, if it means the same outside a formula, and what follows it.
    pub fn command_in_prose(text: &'a str, before: &str) -> Option<(String, &'a str)> {
        const KNOWN: [&str; 15] = [
            "$", "%", "boxed", "frac", "dfrac", "sqrt", "text", "textbf", "textit", "emph", "times", "cdot", "div",
            "ldots", "pi",
        ];
        let mut formula = Self::over(text.strip_prefix('\\')?);
        let name = Some(formula.name()).filter(|name| KNOWN.contains(name))?;
        Some((formula.command(name, before), formula.rest))
    }

    fn over(source: &'a str) -> Self {
        Self { rest: source, depth: 0, breaks: ["", "\n"] }
    }

    fn inner(&self, source: &str) -> String {
        if self.depth == DEPTH {
            source.to_owned()
        } else {
            Formula { rest: source, depth: self.depth + 1, ..*self }.all()
        }
    }

    fn all(mut self) -> String {
        let mut out = String::new();
        while let Some(next) = self.rest.chars().next() {
            let piece = match next {
                '{' => self.argument(),
                _ => {
                    self.rest = &self.rest[next.len_utf8()..];
                    match next {
                        '\\' => {
                            let name = self.name();
                            self.command(name, &out)
                        }
                        '^' => self.script(next, SUPERSCRIPTS),
                        '_' => self.script(next, SUBSCRIPTS),
                        '&' => self.breaks[0].to_owned(),
                        _ if next.is_whitespace() || next == '~' => " ".to_owned(),
                        _ => next.to_string(),
                    }
                }
            };
            if piece.starts_with('\n') || self.breaks[0] == ", " && self.breaks.contains(&&*piece) {
                out.truncate(out.trim_end().len());
            }
            out += if out.ends_with([' ', '\n']) { piece.trim_start_matches(' ') } else { &piece };
        }
        out
    }

    /// A command's name, after its backslash.
    fn name(&mut self) -> &'a str {
        let letters = self.rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(self.rest.len());
        self.take(if letters > 0 { letters } else { self.rest.chars().next().map_or(0, char::len_utf8) })
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    /// The source of the next group, command or character.
    fn source(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        let start = self.rest;
        match start.chars().next() {
            Some('{') => {
                let (mut open, mut escaped) = (0, false);
                let closes = |c: char| {
                    open += if escaped { 0 } else { i32::from(c == '{') - i32::from(c == '}') };
                    escaped = !escaped && c == '\\';
                    open == 0
                };
                let end = start.find(closes);
                self.take(end.map_or(start.len(), |end| end + 1));
                &start[1..end.unwrap_or(start.len())]
            }
            Some('\\') => {
                self.take(1);
                &start[..=self.name().len()]
            }
            other => self.take(other.map_or(0, char::len_utf8)),
        }
    }

    fn argument(&mut self) -> String {
        let source = self.source();
        self.inner(source).trim().to_owned()
    }

    fn command(&mut self, name: &str, before: &str) -> String {
        match name {
            "frac" | "dfrac" | "tfrac" | "cfrac" => self.fraction(before),
            "sqrt" => self.root(),
            "binom" | "dbinom" | "tbinom" => format!("C({}, {})", self.argument(), self.argument()),
            "boxed" | "fbox" => format!("⟦{}⟧", self.argument()),
            "pmod" => format!(" (mod {})", self.argument()),
            "text" | "textbf" | "textit" | "textrm" | "textnormal" | "mbox" | "emph" => {
                let source = self.source();
                self.inner(source).replace('$', if source.contains("\\$") { "$" } else { "" })
            }
            "mathrm" | "mathbf" | "mathit" | "mathcal" | "boldsymbol" | "operatorname" | "bold" => self.argument(),
            "mathbb" => self.argument().chars().map(|c| symbols::swap(c, BLACKBOARD).unwrap_or(c)).collect(),
            "overline" | "bar" => self.accent('\u{305}'),
            "vec" | "overrightarrow" => self.accent('\u{20d7}'),
            "hat" | "widehat" => self.accent('\u{302}'),
            "not" => match &*self.argument() {
                "=" => "≠".to_owned(),
                "≡" => "≢".to_owned(),
                "∈" => "∉".to_owned(),
                other => format!("not {other}"),
            },
            "left" | "right" => {
                self.rest = self.rest.strip_prefix('.').unwrap_or(self.rest);
                String::new()
            }
            "begin" => self.environment(),
            "\\" => self.breaks[1].to_owned(),
            _ if symbols::is_function(name) => {
                let gap = |there: bool| if there { " " } else { "" };
                let after = self.rest.starts_with(|c: char| c.is_alphanumeric() || "\\{".contains(c));
                format!("{}{name}{}", gap(before.ends_with(char::is_alphanumeric)), gap(after))
            }
            _ => symbols::symbol(name).map_or_else(|| self.unknown(name), str::to_owned),
        }
    }

    fn unknown(&mut self, name: &str) -> String {
        let mut kept = format!("\\{name}");
        while self.rest.starts_with('{') {
            kept += &format!("{{{}}}", self.argument());
        }
        kept
    }

    fn fraction(&mut self, before: &str) -> String {
        let [top, bottom] = [self.argument(), self.argument()];
        let is_mixed =
            before.trim_end().ends_with(|c: char| c.is_ascii_digit()) && is_number(&top) && is_number(&bottom);
        let is_product = top.trim_start_matches('-').chars().all(|c| c.is_alphanumeric() || "√.!".contains(c));
        let plain = format!("{}/{}", bracketed(top, is_product), bracketed(bottom.clone(), is_single(&bottom)));
        let follows = before.trim_end().ends_with(['/', '÷', ')']) || before.ends_with(char::is_alphanumeric);
        match () {
            () if self.goes_on() => format!("({plain})"),
            () if is_mixed => format!(" {plain}"),
            () => bracketed(plain, !follows),
        }
    }

    fn root(&mut self) -> String {
        let degree = self.rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).map(|(degree, rest)| {
            self.rest = rest;
            degree
        });
        let sign = match degree {
            None => "√".to_owned(),
            Some("3") => "∛".to_owned(),
            Some(degree) => raised(&self.inner(degree), SUPERSCRIPTS).unwrap_or(format!("[{degree}]")) + "√",
        };
        let under = self.argument();
        sign + &bracketed(under.clone(), is_single(&under) && !self.goes_on())
    }

    fn script(&mut self, sign: char, letters: [&str; 2]) -> String {
        match &*self.argument() {
            "∘" if sign == '^' => "°".to_owned(),
            script => raised(script, letters).unwrap_or_else(|| {
                format!("{sign}{}", bracketed(script.to_owned(), is_single(script) && !self.goes_on()))
            }),
        }
    }

    fn accent(&mut self, mark: char) -> String {
        self.argument().chars().flat_map(|c| [c, mark]).collect()
    }

    fn environment(&mut self) -> String {
        let name = self.source();
        let (body, after) = self.rest.split_once(&format!("\\end{{{name}}}")).unwrap_or((self.rest, ""));
        let (open, close, breaks) = match name {
            "pmatrix" | "matrix" => ("(", ")", [", ", "; "]),
            "bmatrix" => ("[", "]", [", ", "; "]),
            "vmatrix" => ("|", "|", [", ", "; "]),
            "cases" => ("{", "}", [", ", "; "]),
            "array" | "tabular" => ("", "", [" │ ", "\n"]),
            _ => ("", "", ["", "\n"]),
        };
        let mut inside = Self { rest: body, breaks, ..*self };
        if ["array", "tabular"].contains(&name) {
            inside.source();
        }
        self.rest = after;
        format!("{open}{}{close}", inside.inner(inside.rest).trim())
    }

    /// Whether what comes next would seem to be part of what has just been written.
    fn goes_on(&self) -> bool {
        let mut ahead = Self::over(self.rest.trim_start());
        match ahead.rest.strip_prefix('\\') {
            Some(rest) => {
                ahead.rest = rest;
                let name = ahead.name();
                let is_letter = symbols::symbol(name).is_some_and(|symbol| symbol.starts_with(char::is_alphabetic));
                is_letter || symbols::is_function(name) || ["frac", "dfrac", "sqrt", "left", "binom"].contains(&name)
            }
            None => ahead.rest.starts_with(|c: char| c.is_alphanumeric() || "({^_!".contains(c)),
        }
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// A number or a letter, perhaps with a root before it or a power after it.
fn is_single(text: &str) -> bool {
    let core = text
        .trim_start_matches('√')
        .trim_end_matches(|c| SUPERSCRIPTS[1].contains(c) || SUBSCRIPTS[1].contains(c) || c == '!');
    is_number(core) || core.chars().count() == 1
}

fn bracketed(text: String, stands_alone: bool) -> String {
    if stands_alone { text } else { format!("({text})") }
}

/// `None` unless every character has a small form.
fn raised(text: &str, letters: [&str; 2]) -> Option<String> {
    text.chars().filter(|&c| c != ' ').map(|c| symbols::swap(c, letters)).collect()
}
