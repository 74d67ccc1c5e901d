//! Identities that come from content, and so are equal in every workspace.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// 128 bits of BLAKE3, written as 32 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

impl Digest {
    /// Each part goes in behind its length, so moving a boundary changes the result.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        }
        Self::from(hasher.finalize())
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// A sampling seed. It stays below 2³¹, which is what completion servers accept.
    pub fn seed(self) -> u32 {
        (self.0 >> 97) as u32
    }

    /// Enough digits for a screen or a command line.
    pub fn short(self) -> String {
        self.to_string()[..10].to_owned()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(u128::from_be_bytes(std::array::from_fn(|i| hash.as_bytes()[i])))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A problem is its text with white space left out, except between digits: "1 1/2" is not "11/2".
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProblemId(pub Digest);

impl ProblemId {
    pub fn of(text: &str) -> Self {
        let is_digit = |c: char| c.is_ascii_digit();
        let mut joined = String::with_capacity(text.len());
        for word in text.split_whitespace() {
            if joined.ends_with(is_digit) && word.starts_with(is_digit) {
                joined.push(' ');
            }
            joined.push_str(word);
        }
        Self(Digest::of([joined]))
    }

    /// With all white space left out, which was every problem's id in format 2.
    ///
    /// Seeds and shuffles come from this, so that a seed draws the samples and the splits that it always has.
    pub fn spaceless(text: &str) -> Self {
        Self(Digest::of([text.split_whitespace().collect::<String>()]))
    }
}

/// A solution is its problem and its steps, whatever separates them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SolutionId(pub Digest);

impl SolutionId {
    pub fn of<'a>(problem: ProblemId, steps: impl IntoIterator<Item = &'a str>) -> Self {
        let problem = problem.0.bytes();
        let mut parts = vec![&problem[..]];
        parts.extend(steps.into_iter().map(|step| -> &[u8] { step.as_bytes() }));
        Self(Digest::of(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn white_space_does_not_make_another_problem() {
        assert_eq!(ProblemId::of("What is 2 + 2 ?\r\n"), ProblemId::of("What\u{a0}is 2+2?"));
        assert_ne!(ProblemId::of("What is 2 + 2?"), ProblemId::of("What is 2 + 3?"));
    }

    #[test]
    fn white_space_between_digits_does() {
        assert_ne!(ProblemId::of("Halve 1 1/2."), ProblemId::of("Halve 11/2."));
        assert_eq!(ProblemId::of("Halve 1 1/2."), ProblemId::of("Halve 1\n 1 / 2."));
        assert_eq!(ProblemId::spaceless("Halve 1 1/2."), ProblemId::of("Halve 11/2."));
    }

    #[test]
    fn step_boundaries_make_another_solution() {
        let problem = ProblemId::of("p");
        assert_ne!(SolutionId::of(problem, ["ab", "c"]), SolutionId::of(problem, ["a", "bc"]));
    }
}
