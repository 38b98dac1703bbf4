# A full version, such as 1.30.3. Empty: the programs on PATH, or else the pinned version.
K8S_VERSION ?=
export K8S_VERSION

IMAGE ?= nodestamp:$(VERSION)
# 1: also push the image, with skopeo.
PUSH = 0
# Where the image and the archives go.
DIST = dist
# The Cargo profile of the image and the archives.
PROFILE = dist
# Further architectures for the image: arm64, where Rust has that target.
CROSS_TARGETS ?= $(filter-out $(shell uname -m)-%,$(filter aarch64-unknown-linux-gnu,$(shell rustup target list --installed 2>/dev/null)))
# Static servers that are already built, to put in the image instead.
SERVERS ?=

# What runs the tests on real kubelets as root, such as sudo; and a filter on their names.
AS_ROOT ?=
TESTS =

SEEDS ?= $(shell seq 20)
# For each target. Empty targets: all of them.
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?=

FAULTS := cargo test --workspace --locked --test faults -- --nocapture
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
PROFILE_DIR := $(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
SERVER := $(TARGET_DIR)/$(PROFILE_DIR)/static/nodestamp-webhook
CROSS_SERVERS = $(CROSS_TARGETS:%=$(TARGET_DIR)/%/$(PROFILE_DIR)/nodestamp-webhook)
BUILD_SERVER := cargo rustc --profile $(PROFILE) --locked -p nodestamp-webhook --bin nodestamp-webhook
STATIC := -C target-feature=+crt-static -C strip=symbols
MAX_SERVER_BYTES := 20000000

.PHONY: build build-tests test test-pods lint seeds soak fuzz demo generate server cross-servers image dist bench

build:
	cargo build --workspace --locked

# With the tests' features, so that no crate is built a second time for them.
build-tests:
	cargo build --workspace --locked --all-targets

test: build-tests
	cargo test --workspace --locked --no-fail-fast

# The image and the chart on real kubelets. It needs root on Debian or Ubuntu.
test-pods: build-tests
	$(MAKE) server PROFILE=dev
	cargo test --workspace --locked --test pods \
	  --config 'target."cfg(unix)".runner = "$(AS_ROOT) env K8S_VERSION=$(K8S_VERSION)"' -- --test-threads=2 $(TESTS)

lint:
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings
	git grep -lE '^#!.*[/ ](ba)?sh$$' -- ':!*.rs' ':!*.md' | xargs shellcheck

# The fault test on 20 seeds, and room against the real scheduler on 200. `make test` runs the first few.
seeds: build-tests
	for seed in $(SEEDS); do FAULT_SEED=$$seed $(FAULTS) || exit; done
	ROOM_SEEDS=1..201 cargo test --workspace --locked --test consequences -- --nocapture room::

soak: build-tests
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
	$(BUILD_SERVER) -- $(STATIC)
	install -D $(TARGET_DIR)/$(PROFILE_DIR)/nodestamp-webhook $(SERVER)
	@test $(PROFILE) != dist || test "$$(wc -c <$(SERVER))" -lt $(MAX_SERVER_BYTES) || \
	  { echo "error: $(SERVER) must stay under $(MAX_SERVER_BYTES) bytes" >&2; exit 1; }

cross-servers:
	@for target in $(CROSS_TARGETS); do \
	  linker=$${target%%-*}-linux-gnu-gcc; \
	  command -v $$linker >/dev/null || \
	    { echo "error: building for $$target needs $$linker; install it, or leave that out with CROSS_TARGETS=" >&2; exit 1; }; \
	  $(BUILD_SERVER) --target $$target -- $(STATIC) -C linker=$$linker || exit; \
	done

image: $(if $(SERVERS),,server cross-servers)
	PUSH=$(PUSH) deploy/image/build $(IMAGE) $(DIST)/nodestamp-image-$(VERSION).tar $(or $(SERVERS),$(SERVER) $(CROSS_SERVERS))

dist:
	cargo build --profile $(PROFILE) --locked -p nodestamp
	deploy/pack-cli $(TARGET_DIR)/$(PROFILE_DIR)/nodestamp $(VERSION) $(DIST)
	deploy/pack-release $(VERSION) $(DIST)

# BENCH names the groups to run; empty, all of them.
bench: server
	cargo build --profile $(PROFILE) --locked --bin nodestamp --bin bench
	$(TARGET_DIR)/$(PROFILE_DIR)/bench $(BENCH)
