//! The binary on a pseudo-terminal of 200 × 60, with the time until a whole frame shows some text.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

const BINARY: &str = env!("CARGO_BIN_EXE_stepherd");
const FRAME_END: &[u8] = b"\x1b[?2026l";
const IDENTIFY: &[u8] = b"\x1b[c";

pub struct Workspace(pub PathBuf);

impl Workspace {
    pub fn run(&self, line: &str) -> Result<serde_json::Value> {
        let output = Command::new(BINARY).args(line.split(' ')).arg("--json").arg("-w").arg(&self.0).output()?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub fn server(&self) -> Result<u32> {
        Ok(self.run("jobs")?["server_pid"].as_u64().context("no server")? as u32)
    }

    /// Waits until the job's model is loaded and at work.
    pub fn until_sampling(&self, name: &str) -> Result<()> {
        loop {
            let jobs = self.run("jobs")?["jobs"].take();
            let job =
                jobs.as_array().and_then(|jobs| jobs.iter().rfind(|job| job["name"] == name)).context("no job")?;
            ensure!(job["state"] == "running", "{job}");
            if job["seconds"].as_f64() > Some(1.0) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

pub struct Terminal {
    keys: Box<dyn Write + Send>,
    output: Receiver<(Instant, Vec<u8>)>,
    emulator: vt100::Parser,
    child: Box<dyn Child + Send + Sync>,
    _master: Box<dyn MasterPty + Send>,
}

impl Terminal {
    pub fn open(workspace: &Workspace) -> Result<Self> {
        let pair = native_pty_system().openpty(PtySize { rows: 60, cols: 200, ..PtySize::default() })?;
        let mut command = CommandBuilder::new(BINARY);
        command.env("STEPHERD_WORKSPACE", &workspace.0);
        // Someone new each time, so that it opens at the top.
        command.env("STEPHERD_REVIEWER", fastrand::u64(..).to_string());
        let (child, mut reader) = (pair.slave.spawn_command(command)?, pair.master.try_clone_reader()?);
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            let (mut bytes, mut frame) = (vec![0; 1 << 16], Vec::new());
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                frame.extend(&bytes[..count]);
                if frame.ends_with(FRAME_END) || frame.ends_with(IDENTIFY) {
                    sender.send((Instant::now(), std::mem::take(&mut frame))).ok();
                }
            }
        });
        let emulator = vt100::Parser::new(60.try_into()?, 200.try_into()?, 0);
        Ok(Self { keys: pair.master.take_writer()?, output, emulator, child, _master: pair.master })
    }

    pub fn pid(&self) -> Result<u32> {
        self.child.process_id().context("the workbench has ended")
    }

    pub fn press(&mut self, keys: &str, text: &str) -> Result<Duration> {
        self.output.try_iter().for_each(|(_, frame)| self.emulator.process(&frame));
        let started = Instant::now();
        self.keys.write_all(keys.as_bytes())?;
        loop {
            let waited = self.output.recv_timeout(Duration::from_secs(30).saturating_sub(started.elapsed()));
            let (at, frame) =
                waited.with_context(|| format!("no {text:?} in:\n{}", self.emulator.screen().contents()))?;
            if frame.ends_with(IDENTIFY) {
                self.keys.write_all(b"\x1b[?62c")?;
            }
            self.emulator.process(&frame);
            if self.emulator.screen().contents().contains(text) {
                return Ok(at.saturating_duration_since(started));
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
    }
}
