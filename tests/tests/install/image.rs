use std::fs;
use std::path::Path;

use nodestamp_tests::{Output, Run, programs, scratch_dir, scratch_file};
use serde_json::Value;

use crate::packaging::sha256;

/// The header of a static program for that machine, which is all that the recipe reads.
fn elf(machine: u8) -> String {
    let mut header = [0; 64];
    header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    (header[16], header[18], header[20], header[52]) = (2, machine, 1, 64);
    scratch_file("server", header)
}

const AMD64: u8 = 62;
const ARM64: u8 = 183;

fn build_image(image: &str, archive: &Path, binaries: &[&str]) -> Output {
    let build = Run::new(programs::repository().join("deploy/image/build"));
    build.args([image]).args([archive]).args(binaries).output()
}

#[test]
fn the_image_has_a_platform_for_each_binary_and_is_the_same_every_time() {
    let dir = scratch_dir("image");
    let [first, second] = ["first.tar", "second.tar"].map(|name| {
        build_image("nodestamp:1", &dir.join(name), &[&elf(AMD64), &elf(ARM64)]).succeeds();
        fs::read(dir.join(name)).unwrap()
    });
    assert!(first == second);

    Run::new("tar")
        .current_dir(&dir)
        .args(["-xf", "first.tar"])
        .output()
        .succeeds();
    let follow = |descriptor: &Value| -> Value {
        let digest = descriptor["digest"].as_str().unwrap();
        let blob = fs::read(dir.join("blobs").join(digest.replace(':', "/"))).unwrap();
        assert_eq!(digest, format!("sha256:{}", sha256(&blob)));
        serde_json::from_slice(&blob).unwrap()
    };
    let top: Value = serde_json::from_slice(&fs::read(dir.join("index.json")).unwrap()).unwrap();
    let index = follow(&top["manifests"][0]);
    for (position, architecture) in ["amd64", "arm64"].into_iter().enumerate() {
        let manifest = &index["manifests"][position];
        assert_eq!(manifest["platform"]["architecture"], architecture);
        assert_eq!(
            follow(&follow(manifest)["config"])["architecture"],
            architecture
        );
    }
}

#[test]
fn an_image_that_could_not_run_is_refused_and_no_archive_is_left() {
    let archive = scratch_dir("image").join("image.tar");
    let (server, script) = (elf(AMD64), scratch_file("script", "#!/bin/sh\n"));
    let dynamic = programs::built("nodestamp").display().to_string();
    for (image, binaries, reason) in [
        (
            "example.com/nodestamp",
            &[&*server][..],
            "not an image's name and tag",
        ),
        ("a\"b:1", &[&server], "not an image's name and tag"),
        ("nodestamp:1", &[&dynamic], "linked dynamically"),
        ("nodestamp:1", &[&script], "no Linux program"),
        (
            "nodestamp:1",
            &[&server, &server],
            "second binary for amd64",
        ),
    ] {
        build_image(image, &archive, binaries)
            .exits(1)
            .stderr_has(reason);
        assert!(!archive.exists());
    }
}
