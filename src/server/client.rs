//! A connection to a workspace's server, which is started if there is none.

use std::fs::TryLockError;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::Place;
use super::protocol::{Ask, Frame, Hello, Request};
use crate::jobs::Progress;

/// How long another process may hold the workspace without answering. It may be sweeping after a crash.
const PATIENCE: Duration = Duration::from_secs(120);
const LOST: &str = "the workspace's server stopped. What it had acknowledged is safe, and its jobs come back paused: \
                    see `stepherd jobs`";

pub struct Client {
    stream: BufReader<UnixStream>,
}

/// Closes a client's connection when it is dropped, which calls off the request that another thread waits for.
pub struct Hangup(UnixStream);

impl Drop for Hangup {
    fn drop(&mut self) {
        self.0.shutdown(std::net::Shutdown::Both).ok();
    }
}

/// What can come before a reply.
pub enum Event<'a> {
    Progress(Progress),
    Output(&'a [u8]),
}

impl Client {
    pub fn connect(place: &Place) -> Result<Self> {
        let (deadline, mut started) = (Instant::now() + PATIENCE, None::<Child>);
        loop {
            if let Some((client, hello)) = Self::greet(place)? {
                if hello.build == crate::build() {
                    // It is this process's child until one of them ends, and must not be left a zombie.
                    started.map(|mut server| std::thread::spawn(move || server.wait()));
                    return Ok(client);
                }
                ensure!(
                    !hello.busy,
                    "stepherd {} is working in this workspace, and this is {}: wait for it, or run `stepherd stop`",
                    hello.build,
                    crate::build()
                );
                Self::stop(place)?;
            }
            match started.as_mut().map(Child::try_wait).transpose()? {
                None => started = Some(start(place)?),
                Some(None) => std::thread::sleep(Duration::from_millis(2)),
                // Another server holds the lock, and is starting or ending.
                Some(Some(status)) if status.success() => {
                    ensure!(Instant::now() < deadline, in_use(place));
                    std::thread::sleep(Duration::from_millis(50));
                    started = None;
                }
                Some(Some(status)) => {
                    let output = started.and_then(|server| server.stdout).map(std::io::read_to_string).transpose()?;
                    let cause =
                        output.filter(|text| !text.is_empty()).unwrap_or(format!("its server ended with {status}"));
                    bail!("cannot open the workspace {}: {}", place.folder.display(), cause.trim_end());
                }
            }
        }
    }

    /// Ends the server, of any version, and waits until its jobs are paused. `false` if there was none.
    pub fn stop(place: &Place) -> Result<bool> {
        let is_locked = || anyhow::Ok(matches!(place.lock_file()?.try_lock(), Err(TryLockError::WouldBlock)));
        let deadline = Instant::now() + PATIENCE;
        // A server that holds the lock and does not answer is starting, ending, or about to replace a deleted socket.
        let (mut client, hello) = loop {
            match Self::greet(place)? {
                Some(greeted) => break greeted,
                None if !is_locked()? => return Ok(false),
                None => ensure!(Instant::now() < deadline, in_use(place)),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        kill_process(Pid::from_raw(hello.pid as i32).context("the server gave no process id")?, Signal::TERM)?;
        client.stream.read_to_end(&mut Vec::new()).ok();
        // Its socket closes a moment before its files do. Another client may start the next server meanwhile.
        while is_locked()? && Self::greet(place)?.is_none() {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(true)
    }

    pub fn hangup(&self) -> Result<Hangup> {
        Ok(Hangup(self.stream.get_ref().try_clone()?))
    }

    pub fn ask<A: Ask>(&mut self, request: A) -> Result<A::Reply> {
        self.follow(request, |_| Ok(()))
    }

    /// If `on_event` fails, the connection is left mid-reply and must be dropped, which also calls the request off.
    pub fn follow<A: Ask>(&mut self, request: A, mut on_event: impl FnMut(Event) -> Result<()>) -> Result<A::Reply> {
        let request: Request = request.into();
        let mut buffer = serde_json::to_vec(&request)?;
        buffer.push(b'\n');
        self.stream.get_mut().write_all(&buffer).context(Lost)?;
        loop {
            buffer.clear();
            self.stream.read_until(b'\n', &mut buffer).context(Lost)?;
            ensure!(buffer.ends_with(b"\n"), Lost);
            match serde_json::from_slice(&buffer).context("the server's reply cannot be read: run `stepherd stop`")? {
                Frame::Progress(progress) => on_event(Event::Progress(progress))?,
                Frame::Output(length) => {
                    buffer.resize(length, 0);
                    self.stream.read_exact(&mut buffer).context(Lost)?;
                    on_event(Event::Output(&buffer))?;
                }
                Frame::Done(reply) => return Ok(reply),
                Frame::Failed(message) => return Err(anyhow!(message)),
            }
        }
    }

    /// Whether `error` means that this connection is dead.
    pub fn is_lost(error: &anyhow::Error) -> bool {
        error.is::<Lost>()
    }

    fn greet(place: &Place) -> Result<Option<(Self, Hello)>> {
        let Ok(stream) = UnixStream::connect(place.socket()?) else { return Ok(None) };
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        // A server that is ending may accept and say nothing.
        let hello = stream.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
        Ok(hello.map(|hello| (Self { stream }, hello)))
    }
}

#[derive(Debug)]
struct Lost;

impl std::fmt::Display for Lost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(LOST)
    }
}

fn in_use(place: &Place) -> String {
    format!("{} is in use, perhaps from another machine", place.folder.display())
}

/// The server writes to its standard output only why it could not start.
fn start(place: &Place) -> Result<Child> {
    let mut command = Command::new(crate::executable()?);
    // The path is there for `ps` to show. The folder itself goes as an open file.
    command.arg("serve").arg("-w").arg(&place.folder).current_dir("/");
    command.stdin(place.as_stdin()?).stdout(Stdio::piped()).stderr(place.log_file()?);
    command.spawn().context("cannot start the workspace's server")
}
