//! A program on a pseudo-terminal, seen through a terminal emulator.

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{BINARY, Bench};

pub struct Pty {
    master: Box<dyn MasterPty + Send>,
    keys: Arc<Mutex<Box<dyn Write + Send>>>,
    child: Box<dyn Child + Send + Sync>,
    /// The emulator, and every byte that it was given.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Pty {
    pub fn stepherd(bench: &Bench, line: &str) -> Self {
        let mut command = CommandBuilder::new(BINARY);
        command.args(shlex::split(line).unwrap());
        command.cwd(bench.path(""));
        command.env("TERM", "xterm-256color");
        command.env_remove("NO_COLOR");
        bench.environment.iter().for_each(|(name, value)| command.env(name, value));
        Self::run(command)
    }

    pub fn run(command: CommandBuilder) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows: 30, cols: 110, ..PtySize::default() }).unwrap();
        let child = pair.slave.spawn_command(command).unwrap();
        let seen = Arc::new(Mutex::new((vt100::Parser::new(cells(30), cells(110), 0), Vec::new())));
        let (mut output, shared) = (pair.master.try_clone_reader().unwrap(), seen.clone());
        let keys = Arc::new(Mutex::new(pair.master.take_writer().unwrap()));
        let replies = keys.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                let (parser, raw) = &mut *shared.lock();
                parser.process(&bytes[..count]);
                raw.extend(&bytes[..count]);
                if raw.ends_with(b"\x1b[c") {
                    // Asked for its colours, it is black on white.
                    replies
                        .lock()
                        .write_all(b"\x1b]10;rgb:0000/0000/0000\x07\x1b]11;rgb:ffff/ffff/ffff\x07\x1b[?62c")
                        .ok();
                }
            }
        });
        Self { keys, master: pair.master, child, seen }
    }

    /// Types `keys`, and waits until the screen shows `text`.
    #[track_caller]
    pub fn press(&mut self, keys: &str, text: &str) -> String {
        self.keys.lock().write_all(keys.as_bytes()).unwrap();
        // The limit only ends a test that would otherwise hang.
        let deadline = Instant::now() + Duration::from_secs(900);
        loop {
            let ended = self.child.try_wait().unwrap().is_some();
            std::thread::sleep(Duration::from_millis(if ended { 300 } else { 10 }));
            let screen = self.seen.lock().0.screen().contents();
            if screen.contains(text) {
                return screen;
            }
            assert!(!ended && Instant::now() < deadline, "no {text:?} on the screen:\n{screen}");
        }
    }

    pub fn resize(&mut self, cols: u16, rows: u16) {
        self.seen.lock().0.screen_mut().set_size(cells(rows), cells(cols));
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    /// Sends a signal, and waits for the program to end.
    pub fn signal(&mut self, signal: rustix::process::Signal) -> portable_pty::ExitStatus {
        super::signal(self.child.process_id().unwrap(), signal);
        self.child.wait().unwrap()
    }

    pub fn has_written(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.seen.lock().1).contains(text)
    }

    /// Waits for the program to end, checks that it gave the terminal back, and says whether it succeeded.
    #[track_caller]
    pub fn end(&mut self, keys: &str) -> bool {
        self.keys.lock().write_all(keys.as_bytes()).unwrap();
        let succeeded = self.child.wait().unwrap().success();
        super::until("the terminal to be restored", || {
            let seen = self.seen.lock();
            let screen = seen.0.screen();
            !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
                && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
        });
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        assert!(modes.contains("ICANON") && modes.contains("ISIG"), "still in raw mode: {modes}");
        succeeded
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        self.child.kill().ok();
    }
}

fn cells(count: u16) -> std::num::NonZeroU16 {
    count.try_into().unwrap()
}
