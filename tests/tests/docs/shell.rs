//! A reader's terminal: a folder, a cluster, and `nodestamp` and kubectl on the path.

use std::{env, fs, path::PathBuf};

use nodestamp_tests::{Api, Output, Run, programs, scratch_dir};

pub struct Shell<'a> {
    admin: &'a Api,
    dir: PathBuf,
}

impl<'a> Shell<'a> {
    pub fn new(admin: &'a Api) -> Self {
        let dir = scratch_dir("docs");
        fs::create_dir_all(dir.join(".config/fish/completions")).unwrap();
        Self { admin, dir }
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.join(name), text).unwrap();
    }

    /// Does what a controller manager would, after which the nodes' changes can be held.
    pub fn finish_joining(&self) {
        self.run("nodestamp taint --all node.kubernetes.io/not-ready-; nodestamp status --wait")
            .succeeds();
    }

    /// Stops at the first command that fails.
    pub fn run(&self, script: &str) -> Output {
        let ours = [programs::built("nodestamp"), programs::find("kubectl")];
        let inherited = env::var_os("PATH").unwrap();
        let folders = ours.map(|program| program.with_file_name(""));
        let path = folders.into_iter().chain(env::split_paths(&inherited));
        Run::new("sh")
            .args(["-ec", script])
            .identity(self.admin)
            .current_dir(&self.dir)
            .env("PATH", env::join_paths(path).unwrap())
            .env("HOME", &self.dir)
            .env("DB_PASSWORD", "hunter2")
            .stdin("hunter2")
            .output()
    }
}
