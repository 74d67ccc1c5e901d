//! Decides whether int8 is accurate enough for a model, by measuring it.

use std::sync::Arc;

use anyhow::Result;
use candle_core::Tensor;

use super::Monitor;
use crate::domain::{Digest, Precision};
use crate::environment::Environment;
use crate::model::{Batch, Cache, Decoder, PAGE, PageId, Template, Tokenizer, cpu};

/// The most that int8's next-token distributions may differ from f32's: their mean KL divergence, in nats.
const KL_LIMIT: f64 = 0.003;

/// Problems and solutions in the styles that completers meet.
const PROBES: [(&str, &str); 4] = [
    (
        "A ferry carries 42 cars a day in trips of 7 cars. Each trip costs $3 in fuel. What is spent on fuel in 5 days?",
        "The ferry makes 42 / 7 = 6 trips a day.\nFuel costs 6 * 3 = $18 a day.\nIn 5 days that is 18 * 5 = $90.\n\
         The answer is: 90",
    ),
    (
        "Ines reads twice as many pages on Sunday as on Saturday, and 11 fewer on Monday than on Sunday. If she reads 23 \
         pages on Saturday, how many does she read in all?",
        "On Sunday Ines reads 2 * 23 = 46 pages.\nOn Monday she reads 46 - 11 = 35 pages.\n\
         In all she reads 23 + 46 + 35 = 104 pages.\nThe answer is: 104",
    ),
    (
        "Find the sum of all real $x$ for which $x^2 - 5x = 14$.",
        "Moving the constant gives $x^2 - 5x - 14 = 0$.\nThis factors as $(x - 7)(x + 2) = 0$, so $x = 7$ or $x = -2$.\n\
         Their sum is $7 + (-2) = \\boxed{5}$.",
    ),
    (
        "A jacket costs $80. Its price falls by 25% and then rises by $6. What does it cost now?",
        "First, find the discount: 25% of 80 is 80 * 0.25 = 20 dollars.\nThe reduced price is 80 - 20 = 60 dollars.\n\
         After the rise it costs 60 + 6 = 66 dollars.\nThe answer is: 66",
    ),
];

pub type Load<'a> = &'a dyn Fn(Precision) -> Result<Arc<Decoder>>;

/// The precision of `auto` on the CPU. The measurement is remembered in the user's cache folder.
pub fn choose(
    fingerprint: Digest,
    tokenizer: &Tokenizer,
    load: Load,
    environment: &Environment,
    monitor: &dyn Monitor,
) -> Result<Precision> {
    if !cpu::int8_is_fast() {
        return Ok(Precision::Bf16);
    }
    let path =
        environment.cache_folder().map(|folder| folder.join(format!("int8-kl-{}-{fingerprint}", crate::VERSION)));
    let remembered =
        path.as_ref().and_then(|path| std::fs::read_to_string(path).ok()?.strip_suffix('\n')?.parse().ok());
    let kl = match remembered {
        Some(kl) => kl,
        None => {
            monitor.stage("checking int8 against f32, once")?;
            let frame = Template::parse(Template::DEFAULT)?.frame(tokenizer)?;
            let texts = PROBES.iter().map(|(problem, solution)| tokenizer.prompt(&frame, problem, solution));
            let kl = mean_kl(&texts.collect::<Result<Vec<_>>>()?, load, Precision::Int8)?.0;
            if let Some(path) = path {
                // With nowhere to remember it, it is only measured again.
                path.parent().map(std::fs::create_dir_all);
                std::fs::write(path, format!("{kl}\n")).ok();
            }
            kl
        }
    };
    monitor.log(format!("int8 differs from f32 by a mean KL of {kl:.4}; the limit is {KL_LIMIT}"));
    Ok(if kl < KL_LIMIT { Precision::Int8 } else { Precision::Bf16 })
}

/// The mean KL divergence of `precision` from f32, and the number of tokens that it is over.
///
/// What all the texts start with is left out: a chat template's opening is so predictable that it would flatter the mean.
pub fn mean_kl(texts: &[Vec<u32>], load: Load, precision: Precision) -> Result<(f64, usize)> {
    let shared = |text: &Vec<u32>| text.iter().zip(&texts[0]).take_while(|(a, b)| a == b).count();
    let shared = texts.iter().map(shared).min().filter(|_| texts.len() > 1).unwrap_or(0);
    // One model at a time is in memory, so the first one's logits are kept.
    let all_logits = |precision| {
        let decoder = load(precision)?;
        rayon::scope(|_| logits(&decoder, texts, shared))
    };
    let (exact, rounded) = (all_logits(Precision::F32)?, all_logits(precision)?);
    let (mut total, mut tokens) = (0.0, 0);
    for (exact, rounded) in exact.iter().zip(&rounded) {
        for row in 0..exact.dim(0)? {
            let (p, q) = (log_softmax(&exact.get(row)?.to_vec1()?), log_softmax(&rounded.get(row)?.to_vec1()?));
            total += p.iter().zip(&q).map(|(p, q)| p.exp() * (p - q)).sum::<f64>();
            tokens += 1;
        }
    }
    Ok((total / tokens as f64, tokens))
}

/// Each text's logits from position `shared` on. The pages before that are computed once.
fn logits(decoder: &Decoder, texts: &[Vec<u32>], shared: usize) -> Result<Vec<Tensor>> {
    let longest = texts.iter().map(Vec::len).max().unwrap_or(0);
    let pages: Vec<PageId> = (0..longest.div_ceil(PAGE) as PageId).collect();
    let mut cache = Cache::new(&decoder.config, &decoder.backend, pages.len())?;
    let logits = |(index, text): (usize, &Vec<u32>)| {
        let (mut batch, first) = (Batch::default(), shared.min(text.len() - 1));
        let start = if index == 0 { 0 } else { first };
        batch.push(&text[start..], start, &pages);
        decoder.logits(&decoder.forward(&batch, &mut cache, None)?.narrow(0, first - start, text.len() - first)?)
    };
    texts.iter().enumerate().map(logits).collect()
}

fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let largest = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
    let normaliser = largest + logits.iter().map(|&logit| (f64::from(logit) - largest).exp()).sum::<f64>().ln();
    logits.iter().map(|&logit| f64::from(logit) - normaliser).collect()
}
