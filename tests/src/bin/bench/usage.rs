//! What a process has used, as `/proc` tells it.

/// The kernel's `USER_HZ`.
const TICKS_A_SECOND: f64 = 100.0;

/// The most resident memory that the process has had, in MiB.
pub fn peak_memory(pid: u32) -> f64 {
    memory(pid, "VmHWM").expect("the process runs")
}

/// A field of the process's status, in MiB. `None` once it has ended.
pub fn memory(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

/// In user and in kernel mode, over all of its threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("the process runs");
    let (_, after_name) = stat.rsplit_once(") ").expect("the name is in brackets");
    let times = after_name.split(' ').skip(11).take(2);
    let ticks = times.map(|ticks| ticks.parse::<f64>().expect("a count of ticks"));
    ticks.sum::<f64>() / TICKS_A_SECOND
}
