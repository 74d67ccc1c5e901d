//! Writes what a model computes here to a file, so that it can be compared with another implementation.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use clap::value_parser;
use serde::Serialize;

use super::sampling::Workload;
use super::with_opener;
use crate::domain::Decoding;
use crate::jobs::{ModelOptions, Monitor};
use crate::model::{Forest, Sequence, Weights};
use crate::sampling::{Ending, Engine, Request, Sample};

/// All the logits are held at once.
const MOST_BYTES: usize = 4 << 30;

#[derive(Debug, clap::Args)]
pub struct Logits {
    #[command(flatten)]
    workload: Workload,
    /// Each prompt is first continued greedily by this many tokens
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    tokens: u32,
    /// A safetensors file. Prompt i, from 0, gives `tokens.i` and `logits.i`, with its continuation
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(Debug, Serialize)]
pub struct Written {
    pub tokens: usize,
}

pub fn logits(Logits { workload, tokens, output, options }: &Logits, monitor: &dyn Monitor) -> Result<Written> {
    ensure!(!output.exists(), "{} exists: choose another name", output.display());
    with_opener(monitor, |opener| {
        let texts = workload.read()?;
        let found = workload.subject.find(opener, &texts.concat())?;
        found.check_writes()?;
        let mut sequences = texts.iter().map(|text| found.tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
        let lengths = || sequences.iter().map(|prompt| prompt.len() + *tokens as usize);
        let total: usize = lengths().sum();
        let config = found.config();
        ensure!(lengths().all(|length| length <= config.context), "a prompt is too long for the model's context");
        ensure!(4 * total * config.vocabulary <= MOST_BYTES, "the logits of {total} tokens pass 4 GiB: give fewer");

        let options = workload.subject.options(*options);
        let network = opener.network(&found, opener.backend(&found, options.device, options.precision)?)?;
        let mut engine = opener.local_engine(network.clone(), found.tokenizer.clone(), options.cache_mb)?;
        let decoding = Decoding { temperature: 0.0, top_p: 1.0, max_tokens: *tokens };
        for (prompt, ticket) in sequences.iter().zip(0..) {
            let samples = vec![Sample { ticket, seed: 0 }];
            engine.submit(Request { prompt: prompt.clone(), samples, decoding, ending: Ending::Never })?;
        }
        let mut unfinished = sequences.len();
        while unfinished > 0 {
            monitor.stage("sampling")?;
            for completion in engine.step()? {
                sequences[completion.ticket as usize].extend(completion.ids);
                unfinished -= 1;
            }
        }

        let mut tensors = Vec::new();
        for (index, tokens) in sequences.into_iter().enumerate() {
            tensors.push((format!("tokens.{index}"), Tensor::new(&*tokens, &Device::Cpu)?));
            let sequence = Sequence { reads: (0..tokens.len()).collect(), tokens };
            for (_, forest) in Forest::pack(&[&sequence], usize::MAX) {
                let logits = rayon::scope(|_| network.decoder.logits(&network.read(&forest)?))?;
                tensors.push((format!("logits.{index}"), logits.to_device(&Device::Cpu)?));
            }
        }
        Weights::write(output, tensors)?;
        Ok(Written { tokens: total })
    })
}
