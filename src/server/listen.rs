//! The server process: its socket, its connections, and when it ends.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::protocol::{Frame, Hello, Request};
use super::{Place, Queue, Workspace};
use crate::jobs::Progress;
use crate::store::Store;

/// How long it stays with no client and no job. Long enough for a script's next command to find the model loaded.
const LINGER: Duration = Duration::from_secs(5);
/// How often it looks whether it is idle, and whether its folder and its socket are still there.
const WATCH_EVERY: Duration = Duration::from_millis(200);
const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// Runs until it is idle or told to stop. It ends at once, and well, if another server has the workspace.
pub fn serve() -> Result<()> {
    let place = Place::enter_from_stdin()?;
    let lock = place.lock_file()?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(()),
        locked => locked.context("cannot lock the workspace")?,
    }
    // Leaves the terminal's session, so that closing the terminal or pressing Ctrl-C does not reach the jobs.
    rustix::process::setsid().ok();
    rayon::ThreadPoolBuilder::new().start_handler(|_| yield_to_browsing()).build_global()?;
    let store = Arc::new(Store::open(&place.folder)?);
    let queue = Queue::open(store.clone())?;
    let socket = place.socket()?;
    let preview_folder = socket.with_extension("starter");
    // More than a small machine has cores, since cold rows wait for the disk.
    let readers = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().max(6)).build()?;
    let workspace = Arc::new(Workspace { store, queue, preview: None.into(), preview_folder, readers });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(accept(&place, &lock, &socket, &workspace));
    std::fs::remove_file(&socket).ok();
    // Once the workspace has been deleted there is nothing to save, and the folder may hold a new one.
    if place.still_has(&lock) {
        workspace.queue.shut_down();
    }
    std::fs::remove_dir_all(&workspace.preview_folder).ok();
    if place.still_has(&lock) {
        served.and(workspace.store.close())?;
        runtime.shutdown_background();
        let store = workspace.store.clone();
        drop(workspace);
        Arc::into_inner(store).map_or(Ok(()), Store::settle)?;
    }
    // The database and the lock must go together, and a request that is still being answered holds the first.
    std::process::exit(0)
}

/// Model work runs at a slightly lower priority than browsing. Only Linux has a priority for each thread.
///
/// At this niceness a job still gets four fifths of the time that another program's thread gets. At 10 it would get a
/// tenth, and crawl on a shared machine.
fn yield_to_browsing() {
    #[cfg(target_os = "linux")]
    rustix::process::nice(1).ok();
}

async fn accept(place: &Place, lock: &File, socket: &Path, workspace: &Arc<Workspace>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Only the holder of the lock comes here, so a socket that exists is a dead server's.
    std::fs::remove_file(socket).ok();
    let mut listener = UnixListener::bind(socket)?;
    let mut last_busy = Instant::now();
    // Each connection, and each request still being answered, holds the workspace.
    let busy = || Arc::strong_count(workspace) > 1 || workspace.queue.is_active();
    while last_busy.elapsed() < LINGER && place.still_has(lock) {
        // Cleaners of temporary folders delete sockets. `Place::socket` makes their folder again too.
        if !socket.exists()
            && let Ok(again) = place.socket().and_then(|socket| Ok(UnixListener::bind(socket)?))
        {
            listener = again;
        }
        tokio::select! {
            accepted = listener.accept() => if let Ok((stream, _)) = accepted {
                let hello = Hello { build: crate::build(), pid: std::process::id(), busy: busy() };
                tokio::spawn(converse(stream, hello, workspace.clone()));
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = tokio::time::sleep(WATCH_EVERY) => {}
        }
        if busy() {
            last_busy = Instant::now();
        }
    }
    Ok(())
}

async fn converse(mut stream: UnixStream, hello: Hello, workspace: Arc<Workspace>) -> Result<()> {
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader);
    writer.write_all(&line(serde_json::to_vec(&hello)?)).await?;
    loop {
        let mut request = Vec::new();
        ensure!((&mut reader).take(MAX_REQUEST_BYTES).read_until(b'\n', &mut request).await? > 0, "the client left");
        let ((sender, mut frames), workspace) = (mpsc::channel(8), workspace.clone());
        let work = tokio::task::spawn_blocking(move || {
            // serde's own message could quote the request, which may hold the client's environment.
            let request: Request = serde_json::from_slice(&request)
                .map_err(|_| anyhow!("the server cannot read this request: run `stepherd stop`, and try again"))?;
            request.answer(&workspace, &Outlet(sender))
        });
        loop {
            tokio::select! {
                frame = frames.recv() => match frame {
                    Some(frame) => writer.write_all(&frame).await?,
                    None => break,
                },
                // A client says nothing while it waits, so this is its leaving. Dropping `frames` tells the work.
                _ = reader.fill_buf() => return Ok(()),
            }
        }
        let reply =
            work.await.unwrap_or_else(|_| Err(anyhow!("the server hit a bug: see server.log in the workspace")));
        let reply = reply.or_else(|error| serde_json::to_vec(&Frame::<()>::Failed(format!("{error:#}"))))?;
        writer.write_all(&line(reply)).await?;
    }
}

fn line(mut json: Vec<u8>) -> Vec<u8> {
    json.push(b'\n');
    json
}

/// The way back to the client, while its request is being answered.
pub(super) struct Outlet(mpsc::Sender<Vec<u8>>);

impl Outlet {
    /// Never waits, so a client that has stopped reading cannot hold up a write. Fails once the client has gone.
    pub fn progress(&self, progress: Progress) -> Result<()> {
        self.offer(line(serde_json::to_vec(&Frame::<()>::Progress(progress))?))
    }

    /// The reply as it stands. Like progress, it is dropped if the client is behind.
    pub fn draft(&self, reply: &impl serde::Serialize) -> Result<()> {
        self.offer(output(&serde_json::to_vec(reply)?)?)
    }

    /// Fails once the client has gone, so that work which nobody waits for stops.
    pub fn check_wanted(&self) -> Result<()> {
        ensure!(!self.0.is_closed(), "the client left");
        Ok(())
    }

    fn offer(&self, frame: Vec<u8>) -> Result<()> {
        self.check_wanted()?;
        self.0.try_send(frame).ok();
        Ok(())
    }
}

fn output(bytes: &[u8]) -> serde_json::Result<Vec<u8>> {
    Ok([&line(serde_json::to_vec(&Frame::<()>::Output(bytes.len()))?), bytes].concat())
}

impl std::io::Write for &Outlet {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.blocking_send(output(bytes)?).map(|()| bytes.len()).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
