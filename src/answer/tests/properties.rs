//! Seeded properties over generated values, each written in several notations.

use fastrand::Rng;

use super::cases;
use crate::answer::{Reading, equivalent, extract, grade};
use crate::domain::Outcome;

const ROUNDS: usize = 2000;

/// A value that is fixed by its kind and three positive numbers, and changes whenever `a` does.
#[derive(Clone, Copy)]
struct Sample {
    kind: usize,
    a: i64,
    b: i64,
    c: i64,
}

impl Sample {
    fn random(rng: &mut Rng) -> Self {
        Self { kind: rng.usize(..10), a: rng.i64(1..99), b: rng.i64(2..40), c: rng.i64(2..9) }
    }

    fn write(self, rng: &mut Rng) -> String {
        let Self { kind, a, b, c } = self;
        let forms = match kind {
            0 => [format!("{a}000"), format!("{a},000.00"), format!("{a} thousand"), format!(r"{a} \times 10^{{3}}")],
            1 => [
                format!("{}/{b}", a * b + 1),
                format!(r"\dfrac{{{}}}{{{}}}", (a * b + 1) * c, b * c),
                format!(r"{a}\frac{{1}}{{{b}}}"),
                format!("{a} + {b}^{{-1}}"),
            ],
            2 => [
                format!(r"{a}\sqrt{{{b}}}"),
                format!("√{}", a * a * b),
                format!(r"\frac{{{}}}{{\sqrt{{{b}}}}}", a * b),
                format!("{a} * {b}^(1/2)"),
            ],
            3 => [
                format!("(x + {a})(x - {b})"),
                format!("x^2 + {a}x - {b}x - {}", a * b),
                format!("-({b} - x)({a} + x)"),
                format!(r"\frac{{(x + {a})(x^2 - {})}}{{x + {b}}}", b * b),
            ],
            4 => [
                format!("{a} + {b}i"),
                format!("i({b} - {a}i)"),
                format!(r"{a} + \sqrt{{-{}}}", b * b),
                format!(r"\frac{{{}}}{{{a} - {b}i}}", a * a + b * b),
            ],
            5 => [
                format!("[-{b}, {a})"),
                format!(r"-{b} \le x < {a}"),
                format!(r"[-{b}, 0] \cup (0, {a})"),
                format!("x < {a} and x ≥ -{b}"),
            ],
            6 => [
                format!(r"{a} \pm \sqrt{{{c}}}"),
                format!("{a} - √{c}, {a} + √{c}"),
                format!(r"\{{{a} + \sqrt{c}, {a} - \sqrt{c}\}}"),
                format!("x = {a} + sqrt({c}) or x = {a} - sqrt({c})"),
            ],
            7 => [
                format!("y = {a}x + {b}"),
                format!("{a}x - y + {b} = 0"),
                format!("{c}y - {}x = {}", a * c, b * c),
                format!(r"x = \frac{{y - {b}}}{{{a}}}"),
            ],
            8 => [
                format!("({a}, -{b}, {c})"),
                format!(r"\left( {a}.0, -{b}, \frac{{{}}}{{2}} \right)", 2 * c),
                format!(r"\begin{{pmatrix}} {a} \\ -{b} \\ {c} \end{{pmatrix}}"),
                format!(r"\langle {a}, −{b}, {c} \rangle"),
            ],
            _ => [
                format!(r"{a} \text{{ hours}}"),
                format!("{} minutes", a * 60),
                format!("{a} hrs"),
                format!(r"{}\,\mathrm{{s}}", a * 3600),
            ],
        };
        rng.choice(forms).unwrap()
    }
}

fn outcome(gold: &str, answer: &str, rng: &mut Rng) -> (Outcome, String) {
    let response = match rng.u8(..3) {
        0 => format!("First 3 + 4 = 7.\nThe answer is: {answer}"),
        1 => format!("The final answer is ${answer}$. That took 3 steps."),
        _ => format!(r"After 2 tries we get $\boxed{{{answer}}}$."),
    };
    (grade(Some(gold), &response, Reading::Stated).outcome, response)
}

#[test]
fn a_rewritten_value_stays_equal() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..ROUNDS {
        let sample = Sample::random(&mut rng);
        let (gold, answer) = (sample.write(&mut rng), sample.write(&mut rng));
        let (outcome, response) = outcome(&gold, &answer, &mut rng);
        assert_eq!((outcome, equivalent(&gold, &answer)), (Outcome::Correct, Some(true)), "{gold} | {response}");
    }
}

#[test]
fn a_changed_value_does_not() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..ROUNDS {
        let sample = Sample::random(&mut rng);
        let changed = Sample { a: sample.a + rng.i64(1..4), ..sample };
        let (gold, answer) = (sample.write(&mut rng), changed.write(&mut rng));
        let (outcome, response) = outcome(&gold, &answer, &mut rng);
        assert_eq!((outcome, equivalent(&gold, &answer)), (Outcome::Wrong, Some(false)), "{gold} | {response}");
    }
}

#[test]
fn equivalence_is_symmetric_and_never_contradicts_a_grade() {
    let mut rng = Rng::with_seed(3);
    let mut answers: Vec<_> = (0..200).map(|_| Sample::random(&mut rng).write(&mut rng)).collect();
    for case in cases() {
        answers.extend(extract(&case.response, Reading::Guess).map(|answer| answer.text));
        answers.push(case.gold);
    }
    for _ in 0..10 * ROUNDS {
        let first = rng.usize(1..answers.len());
        // Neighbours are often a gold and its answer, so that not every pair plainly differs.
        let second = if rng.bool() { first - 1 } else { rng.usize(..answers.len()) };
        let (a, b) = (&answers[first], &answers[second]);
        assert_eq!(equivalent(a, b), equivalent(b, a), "{a} | {b}");
        if grade(Some(a), &format!(r"\boxed{{{b}}}"), Reading::Stated).outcome == Outcome::Correct {
            assert_ne!(equivalent(a, b), Some(false), "{a} | {b}");
        }
    }
}
