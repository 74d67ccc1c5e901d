//! Times the real workbench on a pseudo-terminal. `docs/performance.md` has the method and the figures.
//!
//! `cargo bench --bench workbench -- [FOLDER] [SOLUTIONS | what-if]…` keeps its workspaces in FOLDER, for the next run.

mod fill;
mod terminal;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use terminal::{Terminal, Workspace};

const KEYS: usize = 400;
/// How long a person takes over a short edit.
const TYPING: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1).filter(|word| word != "--bench");
    let scratch = tempfile::tempdir()?;
    let folder = words.next().map_or(scratch.path().to_owned(), PathBuf::from);
    let parts = Some(Vec::from_iter(words)).filter(|parts| !parts.is_empty());
    for part in parts.unwrap_or(["44500", "445000", "what-if"].map(str::to_owned).to_vec()) {
        println!("{part}");
        match part.parse() {
            Ok(solutions) => browse(&folder.join(part), solutions)?,
            Err(_) => what_if(&tempfile::tempdir()?.path().join("workspace"))?,
        }
    }
    Ok(())
}

fn browse(folder: &Path, solutions: usize) -> Result<()> {
    let (workspace, problems) = (Workspace(folder.to_owned()), solutions / fill::EACH);
    if !folder.exists() {
        println!("  made with {} rollouts", fill::workspace(folder, problems)?);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for start in ["first start", "second start"] {
        workspace.run("stop")?;
        let started = Instant::now();
        Terminal::open(&workspace)?.press("", "Why step")?;
        show(start, started.elapsed());
    }
    let mut terminal = Terminal::open(&workspace)?;
    terminal.press("", "Why step")?;
    // Named, so that they stay on screen when a job makes newer ones.
    terminal.press("L", "labels given")?;
    terminal.press("L", "labels mc")?;
    keys(&mut terminal, problems, &mut random, "")?;

    for (name, filter) in
        [("text", "zebra"), ("answer", "answer:-77"), ("labels", "label:given=unknown"), ("score", "score:prm>0.999")]
    {
        terminal.press(&format!("/{filter}"), &format!("/ {filter}"))?;
        show(&format!("filter by {name}, last row only"), terminal.press("\r", "Problems 1 ─")?);
        terminal.press("\x1b", &format!("Problems {problems} "))?;
    }
    terminal.press("/wrong", "/ wrong")?;
    show("filter, first rows", terminal.press("\r", " / wrong ─")?);
    show("filter, cancelled", terminal.press("\x1b", &format!("Problems {problems} ─"))?);
    let processes = [terminal.pid()?, workspace.server()?];
    println!("  peak memory, client and server: {:.0} MB", peak_bytes(processes)? / 1e6);
    let before = cpu_seconds(processes)?;
    std::thread::sleep(Duration::from_secs(10));
    println!("  idle: {:.1}% of a core", 10.0 * (cpu_seconds(processes)? - before));

    let job = format!("busy-{}", std::process::id());
    workspace.run(&format!("annotate large -n 64 --limit 400 --name {job} --detach"))?;
    workspace.until_sampling(&job)?;
    keys(&mut terminal, problems, &mut random, ", during a job")?;
    workspace.run(&format!("jobs cancel {job}"))?;
    drop(terminal);
    workspace.run("stop").map(drop)
}

/// Rows drawn at random have not been read before, nor have most of their neighbours.
fn keys(terminal: &mut Terminal, problems: usize, random: &mut fastrand::Rng, during: &str) -> Result<()> {
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..KEYS {
        let number = random.usize(1..problems);
        terminal.press(&format!(":{number}"), &format!("problem {number} "))?;
        times[0].push(terminal.press("\r", &format!("Problem {number} ·"))?);
        // The rest of its list may take another frame.
        std::thread::sleep(Duration::from_millis(20));
        times[1].push(terminal.press("j", &format!("Problem {} ·", number + 1))?);
        times[2].push(terminal.press("\r", "From step")?);
        terminal.press("1", "Candidates")?;
    }
    for (name, mut times) in ["a random problem", "the next problem", "the evidence for a step"].into_iter().zip(times)
    {
        times.sort();
        let [median, worst] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
        println!("  {name}{during}: median {median:.1} ms, 99th percentile {worst:.1} ms");
    }
    Ok(())
}

/// On the starter, whose labels are by the default model.
fn what_if(folder: &Path) -> Result<()> {
    let workspace = Workspace(folder.to_owned());
    let mut terminal = Terminal::open(&workspace)?;
    terminal.press("", "Why step")?;
    terminal.press("2", "Step 1 of")?;
    show("the first verdict, which stores the starter too", terminal.press("g", " 1 steps of")?);
    let mut verdicts = Vec::new();
    for count in 2..=101 {
        verdicts.push(terminal.press("g", &format!(" {count} steps of"))?);
    }
    show("a verdict stored and the next step drawn, slowest of 100", verdicts.into_iter().max().unwrap_or_default());
    for (job, command) in
        [("annotation", "annotate starter -n 256"), ("training", "train prm starter --labels mc8 --epochs 100")]
    {
        // So that nothing is cached from the last round.
        drop(terminal);
        workspace.run("stop")?;
        terminal = Terminal::open(&workspace)?;
        terminal.press("", "Why step")?;
        workspace.run(&format!("{command} --name {job} --detach"))?;
        workspace.until_sampling(job)?;
        let mut times = Vec::new();
        for _ in 0..5 {
            terminal.press("je", ", edited")?;
            terminal.press(&format!(" So far so good, in {job}."), &format!("{job}."))?;
            std::thread::sleep(TYPING);
            times.push(terminal.press("\r", " ⋯ ")?);
            terminal.press("1", "Candidates")?;
            std::thread::sleep(Duration::from_millis(700));
        }
        show(&format!("first tokens during {job}, the first time"), times.remove(0));
        show(&format!("first tokens during {job}, slowest of the next 4"), times.into_iter().max().unwrap_or_default());
        workspace.run(&format!("jobs cancel {job}"))?;
    }
    drop(terminal);
    workspace.run("stop").map(drop)
}

fn show(what: &str, time: Duration) {
    println!("  {what}: {:.0} ms", time.as_secs_f64() * 1e3);
}

fn peak_bytes(processes: [u32; 2]) -> Result<f64> {
    let peak = |pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
        let kibibytes = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        anyhow::Ok(1024.0 * kibibytes.context("no VmHWM")?.parse::<f64>()?)
    };
    processes.into_iter().map(peak).sum()
}

fn cpu_seconds(processes: [u32; 2]) -> Result<f64> {
    let (mut system, pids) = (sysinfo::System::new()?, processes.map(sysinfo::Pid::from_u32));
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&pids), false);
    pids.iter()
        .map(|pid| Ok(system.process(*pid).context("a process has gone")?.accumulated_cpu_time() as f64 / 1e3))
        .sum()
}
