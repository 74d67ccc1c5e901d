//! What Linux says of a running process.

use std::fs;
use std::path::Path;

/// The most memory that it has held at once, in megabytes.
pub fn peak_megabytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    kilobytes.unwrap().parse::<u64>().unwrap() / 1024
}

/// The processor time that it has used, in hundredths of a second. Other programs hardly change this, unlike the clock.
pub fn work(pid: u32) -> Option<i64> {
    const USER_TIME: usize = 14;
    stat_field(Path::new(&format!("/proc/{pid}")), USER_TIME)
}

/// The niceness of each of its threads.
pub fn nicenesses(pid: u32) -> Vec<i64> {
    const NICE: usize = 19;
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(|thread| stat_field(&thread.ok()?.path(), NICE)).collect()
}

/// The process whose working folder this is.
pub fn working_in(folder: &Path) -> Option<u32> {
    let folder = folder.canonicalize().unwrap();
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    let found = processes.find(|process| process.path().join("cwd").read_link().is_ok_and(|path| path == folder))?;
    found.file_name().to_str()?.parse().ok()
}

pub fn has_a_file_open_in(pid: u32, folder: &Path) -> bool {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.filter_map(|file| file.path().read_link().ok()).any(|path| path.parent() == Some(folder))
}

/// Numbered as in `man proc_pid_stat`. The second field is the program's name, which can hold spaces.
fn stat_field(process: &Path, number: usize) -> Option<i64> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
}
