# A full version, such as 1.30.3. Empty: the programs on PATH, or else the pinned version.
K8S_VERSION ?=
export K8S_VERSION

IMAGE ?= nodestamp:$(VERSION)

SEEDS ?= $(shell seq 20)
# For each target. Empty targets: all of them.
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?=

FAULTS := cargo test --workspace --locked --test faults -- --nocapture
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build test lint seeds soak fuzz demo generate server image dist bench

build:
	cargo build --workspace --locked

test: build
	cargo test --workspace --locked --no-fail-fast

lint:
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	git grep -lE '^#!.*[/ ](ba)?sh$$' -- ':!*.rs' ':!*.md' | xargs shellcheck

# The fault test on 20 seeds. `make test` runs the first.
seeds: build
	for seed in $(SEEDS); do FAULT_SEED=$$seed $(FAULTS) || exit; done

soak: build
	$(FAULTS) --ignored

fuzz:
	fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

demo: build
	$(TARGET_DIR)/debug/demo

# Rewrites the CLI reference, the policy schema and the plain manifests.
generate:
	UPDATE=1 cargo test --workspace --locked --test offline --test install -- up_to_date manifests::

# The static binary that the image ships and the benchmarks measure.
server:
	@test "$$(uname -s)" = Linux || { echo "error: the image holds a Linux binary; build it on Linux" >&2; exit 1; }
	cargo rustc --release --locked -p nodestamp-webhook --bin nodestamp-webhook -- -C target-feature=+crt-static

image: server
	deploy/image/build $(TARGET_DIR)/release/nodestamp-webhook $(IMAGE)

dist:
	cargo build --release --locked --bin nodestamp
	deploy/pack-cli $(TARGET_DIR)/release/nodestamp $(VERSION) dist

# BENCH names the groups to run; empty, all of them.
bench: server
	cargo build --release --locked --bin nodestamp --bin bench
	$(TARGET_DIR)/release/bench $(BENCH)
