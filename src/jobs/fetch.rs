//! Downloads run in a child process.
//!
//! The hub client takes its token, cache, proxy and certificates from the process's environment, and it has no
//! timeouts. A child can be given the asking client's environment, and can be killed.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Monitor, Progress, Unit};
use crate::environment::Environment;
use crate::model::hub::{self, Arrived, Wanted};

/// The seconds of silence after which a download fails, unless `HF_HUB_DOWNLOAD_TIMEOUT` gives others.
const STALL: u64 = 60;
/// A file that arrives in whole blocks gets this many times as long, since a slow link needs minutes for one.
const BLOCK_PATIENCE: u64 = 10;

#[derive(Serialize, Deserialize)]
enum Message {
    Progress(Arrived),
    Finished(Result<PathBuf, String>),
}

/// The child's side, behind the hidden command `fetch`.
pub fn serve(wanted: &str) -> Result<()> {
    fn say(message: &Message) {
        let line = serde_json::to_string(message).unwrap_or_default();
        // Nobody is listening, so the download is no longer wanted.
        writeln!(std::io::stdout(), "{line}").unwrap_or_else(|_| std::process::exit(1));
    }
    let report: hub::Report = Arc::new(|arrived| say(&Message::Progress(arrived)));
    say(&Message::Finished(hub::fetch(&serde_json::from_str(wanted)?, &report).map_err(|error| format!("{error:#}"))));
    Ok(())
}

pub(super) fn fetch(wanted: &Wanted, environment: &Environment, monitor: &dyn Monitor) -> Result<PathBuf> {
    let mut command = Command::new(crate::executable()?);
    command.args(["fetch", &serde_json::to_string(wanted)?]).env_clear().envs(environment.variables());
    let mut child = Reaped(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
    let (output, (sender, lines)) = (child.0.stdout.take().context("the download has no output")?, mpsc::channel());
    std::thread::spawn(move || {
        BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let stall = environment.get("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok()).unwrap_or(STALL);
    let mut progress = Progress::of("finding the model", 0, 0, Unit::Bytes);
    let mut last_heard = Instant::now();
    let mut patience = stall;
    loop {
        monitor.report(progress.clone(), None)?;
        match lines.recv_timeout(Duration::from_millis(100)) {
            Ok(line) => match serde_json::from_str(&line)? {
                Message::Progress(Arrived { file, bytes, total_bytes, is_in_blocks }) => {
                    progress = Progress::of(format!("downloading {file}"), bytes, total_bytes, Unit::Bytes);
                    last_heard = Instant::now();
                    patience = if is_in_blocks { stall.saturating_mul(BLOCK_PATIENCE) } else { stall };
                }
                Message::Finished(result) => return result.map_err(|error| anyhow!(error)),
            },
            Err(RecvTimeoutError::Timeout) => {
                let silence = last_heard.elapsed().as_secs();
                ensure!(silence < patience, "the hub sent nothing for {patience} s: check the network");
            }
            Err(RecvTimeoutError::Disconnected) => bail!("the download was killed"),
        }
    }
}

struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
