//! The memory and open files of one replica over a soak. It reads Linux's `/proc`.

use std::fs;

use crate::checks::promise;
use crate::ledger::Ledger;

/// By how much the last quarter's floor may exceed the second's. The first is the warm-up.
const MEMORY_SLACK_PERCENT: usize = 10;
/// Pooled connections come and go.
const FILE_SLACK: usize = 4;

#[derive(Default)]
pub struct Footprint {
    /// Resident and anonymous: the program's own pages say nothing of a leak.
    kibibytes: Vec<usize>,
    files: Vec<usize>,
}

impl Footprint {
    pub fn sample(&mut self, pid: u32) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let mut words = status.split_whitespace();
        let size = words.find(|word| *word == "RssAnon:").and(words.next());
        self.kibibytes.push(size.unwrap().parse().unwrap());
        let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
        self.files.push(files.count());
    }

    pub fn check(&self, ledger: &Ledger) {
        let (memory, files) = (floors(&self.kibibytes), floors(&self.files));
        let figures = format!(
            "floors by quarter: {memory:?} KiB, {files:?} open files; peaks: {} KiB, {} open files",
            self.kibibytes.iter().max().unwrap(),
            self.files.iter().max().unwrap(),
        );
        println!("{figures}");
        if memory[3] * 100 > memory[1] * (100 + MEMORY_SLACK_PERCENT)
            || files[3] > files[1] + FILE_SLACK
        {
            ledger.broke(promise::FLAT, figures);
        }
    }
}

/// The lowest decile of each quarter. A leak lifts it, where a median would mostly tell for how much
/// of the quarter the replica led.
fn floors(samples: &[usize]) -> [usize; 4] {
    let length = samples.len() / 4;
    std::array::from_fn(|quarter| {
        let mut part = samples[quarter * length..][..length].to_vec();
        part.sort_unstable();
        part[length / 10]
    })
}
