//! A seeded mutation fuzzer. `STEPHERD_FUZZ_ROUNDS` sets how many inputs it tries.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::cases;
use crate::answer::{Reading, grade};
use crate::domain::Outcome;

const DEFAULT_ROUNDS: u64 = 25_000;

const FRAGMENTS: &str = r"{ } ( ) [ ] \{ \} | $ $$ \( \) \[ \] \\ & ^ _ ! , . ... : = < ≥ ≈ + - * ** / % ° ± \mp
    0 1 9 999 1e999 0.\overline{3} ^{99} ^{-1} ^{1/7} x i e π ∞ ½ ² ₂ √ é 答 \sqrt \sqrt[ \frac \binom
    \sin \tan \log_ \ln \arcsin \lfloor \rfloor \cup \in \text{ \boxed{ \begin{pmatrix} \end{pmatrix}
    or and million squared per hours half base pm #### A: Answer: <answer> </answer> Question: (x+y+1)";

fn mutate(text: &str, donor: &str, rng: &mut Rng) -> String {
    let mut text = text.to_owned();
    let fragments: Vec<_> = FRAGMENTS.split_whitespace().chain([" ", "\n", "The answer is "]).collect();
    for _ in 0..rng.usize(..5) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.usize(..12));
        let fragment = fragments[rng.usize(..fragments.len())];
        match rng.u8(..8) {
            0 => text.replace_range(start..end, ""),
            1 => text.replace_range(start..end, fragment),
            2 => text.insert_str(start, &donor[donor.floor_char_boundary(rng.usize(..=donor.len()))..]),
            // Repeats make the long chains and deep nests that test the limits.
            3 => text.insert_str(start, &text[start..end].repeat(1 << rng.u8(..9))),
            4 => {
                let depth = rng.usize(..40);
                text.insert_str(end, &"}".repeat(depth));
                text.insert_str(start, &format!("{fragment}{{").repeat(depth));
            }
            _ => text.insert_str(start, fragment),
        }
    }
    text
}

#[test]
fn no_input_breaks_the_checker() {
    let rounds = std::env::var("STEPHERD_FUZZ_ROUNDS").map_or(DEFAULT_ROUNDS, |rounds| rounds.parse().unwrap());
    let cases = cases();
    let mut slowest = (Duration::ZERO, String::new());
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        let (case, donor) = (&cases[rng.usize(..cases.len())], &cases[rng.usize(..cases.len())]);
        let gold = if rng.bool() { case.gold.clone() } else { mutate(&case.gold, &donor.gold, &mut rng) };
        let response = match rng.bool() {
            true => mutate(&case.response, &donor.response, &mut rng),
            false => format!(r"\boxed{{{}}}", mutate(&case.gold, &donor.gold, &mut rng)),
        };
        let input = || format!("round {round}: gold {gold:?}, response {response:?}");
        let start = Instant::now();
        let verdict = std::panic::catch_unwind(|| grade(Some(&gold), &response, Reading::Guess))
            .unwrap_or_else(|_| panic!("{}", input()));
        if start.elapsed() > slowest.0 {
            slowest = (start.elapsed(), input());
        }
        assert_eq!(verdict.answer.is_none(), verdict.outcome == Outcome::NoAnswer, "{}", input());
        if let Some(answer) = verdict.answer {
            let is_joined = verdict.rule.starts_with("several boxes") || verdict.rule.starts_with("hedged");
            let marked = response.get(answer.span);
            assert!(marked == Some(&answer.text) || (is_joined && marked.is_some()), "{}", input());
        }
    }
    println!("{rounds} inputs; the slowest took {:?}, in {}", slowest.0, slowest.1);
}
