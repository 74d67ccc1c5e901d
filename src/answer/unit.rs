//! Units, and the nouns that stand in their place ("18 apples").

use num_rational::BigRational;
use num_traits::{One, ToPrimitive};

use super::tree::{Node, Number};
use super::word::among;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Dimension {
    Length,
    Mass,
    Time,
    Months,
    Dollars,
    Euros,
    Degrees,
    Radians,
    Percent,
    Dozens,
}

use Dimension::*;

/// Names, dimension, power of the dimension, and size as a fraction of the dimension's base unit.
type Row = (&'static str, Dimension, i32, i64, i64);

const MEASURES: &[Row] = &[
    ("mm millimeter millimetre", Length, 1, 1, 1000),
    ("cm centimeter centimetre", Length, 1, 1, 100),
    ("m meter metre", Length, 1, 1, 1),
    ("km kilometer kilometre", Length, 1, 1000, 1),
    ("in inch inches", Length, 1, 254, 10_000),
    ("ft foot feet", Length, 1, 3048, 10_000),
    ("yd yard", Length, 1, 9144, 10_000),
    ("mi mile", Length, 1, 1_609_344, 1000),
    ("acre", Length, 2, 40_468_564_224, 10_000_000),
    ("hectare", Length, 2, 10_000, 1),
    ("ml milliliter millilitre cc", Length, 3, 1, 1_000_000),
    ("l liter litre", Length, 3, 1, 1000),
    ("cup", Length, 3, 3_785_411_784, 16_000_000_000_000),
    ("pint", Length, 3, 3_785_411_784, 8_000_000_000_000),
    ("quart", Length, 3, 3_785_411_784, 4_000_000_000_000),
    ("gal gallon", Length, 3, 3_785_411_784, 1_000_000_000_000),
    ("mg milligram", Mass, 1, 1, 1000),
    ("g gram", Mass, 1, 1, 1),
    ("kg kilogram kilo", Mass, 1, 1000, 1),
    ("oz ounce", Mass, 1, 45_359_237, 1_600_000),
    ("lb pound", Mass, 1, 45_359_237, 100_000),
    ("s sec second", Time, 1, 1, 1),
    ("min minute", Time, 1, 60, 1),
    ("h hr hour", Time, 1, 3600, 1),
    ("day", Time, 1, 86_400, 1),
    ("week", Time, 1, 604_800, 1),
    ("month", Months, 1, 1, 1),
    ("yr year", Months, 1, 12, 1),
    ("cent", Dollars, 1, 1, 100),
    ("dollar usd", Dollars, 1, 1, 1),
    ("euro eur", Euros, 1, 1, 1),
    ("deg degree", Degrees, 1, 1, 1),
    ("rad radian", Radians, 1, 1, 1),
    ("percent", Percent, 1, 1, 1),
    ("dozen", Dozens, 1, 1, 1),
];

fn row(word: &str) -> Option<&'static Row> {
    let singular = word.strip_suffix('s').filter(|stem| stem.len() > 1).unwrap_or(word);
    MEASURES.iter().find(|row| among(singular, row.0) || (singular != word && among(word, row.0)))
}

pub fn is_unit(word: &str) -> bool {
    row(word).is_some() || among(word, "sq square cubic unit units mph kph celsius fahrenheit")
}

/// The letters that are a unit as often as they are a variable.
pub fn is_unit_letter(letter: &str) -> bool {
    among(letter, "m g s h L")
}

#[derive(Debug, Clone, PartialEq)]
struct Measure {
    dimension: Dimension,
    power: i32,
    size: BigRational,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Unit {
    measure: Option<Measure>,
    per: Option<Measure>,
    nouns: Vec<String>,
}

/// How a value in one unit compares with a value in another.
pub enum Conversion {
    /// Multiply the first by this.
    Factor(Node),
    /// They may or may not mean the same: "5 apples" and "5 pieces".
    Unknown,
    Conflict,
}

/// What a quantity may mean beside a number that has no unit.
pub struct Unitless {
    /// Whether its number as written is sure to count: "2 dozen" may not be 2.
    pub written_counts: bool,
    /// The factor that gives its other reading, and whether that is sure to count.
    pub other: Option<(Node, bool)>,
}

impl Unit {
    /// Reads words such as `square feet`, `cm squared` or `miles per hour`.
    pub fn read<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        let mut unit = Self::default();
        let (mut power, mut below) = (1, false);
        let words = words.into_iter().flat_map(|word| match word {
            "mph" => vec!["mile", "per", "hour"],
            "kph" => vec!["km", "per", "hour"],
            _ => vec![word],
        });
        for word in words {
            let slot = if below { &mut unit.per } else { &mut unit.measure };
            match (word, row(word)) {
                ("sq" | "square", _) => power = 2,
                ("cubic", _) => power = 3,
                ("squared" | "cubed", _) => {
                    *slot = slot.take().map(|measure| measure.raised(if word == "squared" { 2 } else { 3 }));
                }
                ("per", _) => (power, below) = (1, true),
                (_, Some(&(_, dimension, own_power, top, bottom))) if slot.is_none() => {
                    let size = BigRational::new_raw(top.into(), bottom.into());
                    *slot = Some(Measure { dimension, power: own_power, size }.raised(power));
                }
                _ if among(word, "unit units of the a an each in total st nd rd th") => {}
                ("c", _) => unit.nouns.push("celsius".into()),
                ("f", _) => unit.nouns.push("fahrenheit".into()),
                _ => unit.nouns.push(word.into()),
            }
        }
        unit
    }

    pub fn is_measure(&self) -> bool {
        self.measure.is_some()
    }

    /// How many of its dimension's base unit it is.
    pub fn size(&self) -> f64 {
        let size =
            |measure: &Option<Measure>| measure.as_ref().and_then(|measure| measure.size.to_f64()).unwrap_or(1.0);
        size(&self.measure) / size(&self.per)
    }

    pub fn is_percent(&self) -> bool {
        self.measure.as_ref().is_some_and(|measure| measure.dimension == Percent)
    }

    pub fn convert(&self, target: &Self) -> Conversion {
        let singular = |noun: &String| noun.trim_end_matches(['s', 'e']).to_owned();
        let share_a_noun = self.nouns.iter().any(|a| target.nouns.iter().any(|b| singular(a) == singular(b)));
        if !self.nouns.is_empty() && !target.nouns.is_empty() && !share_a_noun {
            return Conversion::Unknown;
        }
        let (Some(from), Some(to)) = (&self.measure, &target.measure) else {
            return Conversion::Factor(Node::integer(1));
        };
        let factor = match (from.dimension, to.dimension) {
            (Degrees, Radians) => return Conversion::Factor(radians_per_degree()),
            (Radians, Degrees) => return Conversion::Factor(Node::integer(1).over(radians_per_degree())),
            _ => from.ratio(to),
        };
        let divisor = match (&self.per, &target.per) {
            (None, None) => Some(BigRational::one()),
            (Some(from), Some(to)) => from.ratio(to),
            _ if factor.is_some() => return Conversion::Unknown,
            _ => None,
        };
        match factor.zip(divisor) {
            Some((factor, divisor)) => Conversion::Factor(Node::Number(Number::exact(factor / divisor))),
            None => Conversion::Conflict,
        }
    }

    /// The factor that the unit stands for inside an expression, as in `sin 30°` or `20% × 50`.
    pub fn factor(&self) -> Option<Node> {
        match self.measure.as_ref()?.dimension {
            Degrees => Some(radians_per_degree()),
            Percent => Some(Node::integer(1).over(Node::integer(100))),
            Dozens => Some(Node::integer(12)),
            _ => None,
        }
    }

    pub fn unitless(&self) -> Unitless {
        let (written_counts, other) = match &self.measure {
            Some(Measure { dimension: Dollars, size, .. }) if !size.is_one() => {
                (true, Some((Node::Number(Number::exact(size.clone())), false)))
            }
            Some(Measure { dimension, .. }) => {
                (*dimension != Dozens, self.factor().map(|factor| (factor, *dimension != Degrees)))
            }
            None => (true, None),
        };
        Unitless { written_counts, other }
    }
}

impl Measure {
    /// Only a plain length is raised, which also keeps "squared squared …" from growing without end.
    fn raised(self, power: i32) -> Self {
        if self.power == 1 { Self { dimension: self.dimension, power, size: self.size.pow(power) } } else { self }
    }

    fn ratio(&self, other: &Self) -> Option<BigRational> {
        (self.dimension == other.dimension && self.power == other.power).then(|| &self.size / &other.size)
    }
}

fn radians_per_degree() -> Node {
    Node::Pi.over(Node::integer(180))
}
