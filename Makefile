POOLWARDEN_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/poolwarden
CARGO_TARGET_DIR ?= $(POOLWARDEN_CACHE)/target
export POOLWARDEN_CACHE CARGO_TARGET_DIR

# Lab tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 6

NATIVE := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
ARCHES ?= $(NATIVE)
CROSS := $(filter-out $(NATIVE),$(sort $(ARCHES)))
TARGET_amd64 := x86_64-unknown-linux-gnu
TARGET_arm64 := aarch64-unknown-linux-gnu
binary = $(CARGO_TARGET_DIR)/$(if $(filter $1,$(CROSS)),$(TARGET_$1)/)release/poolwarden

.PHONY: bench beside build chaos demo dist fuzz lab lint publish release seeds soak test version

# With the tests' cargo features, so that every debug target shares one build of the AWS SDK.
build:
	cargo build --locked --all-targets

release:
	cargo build --locked --release

# Such as cross-arm64.
cross-%:
	deploy/release/cross $*

# Before the long build, so that a wrong TAG fails at once.
version:
	@deploy/release/version "$$TAG"

# Cross builds come first, so that a missing tool fails at once too.
dist: version $(CROSS:%=cross-%) $(if $(filter $(NATIVE),$(ARCHES)),release)
	rm -rf dist
	deploy/release/dist $(foreach arch,$(sort $(ARCHES)),$(call binary,$(arch))) dist

# Takes REGISTRY and SIGNING_KEY. It builds nothing, so it pushes exactly what is in dist.
publish:
	@deploy/release/publish dist

demo beside: build
	@scripts/lab-env $(CARGO_TARGET_DIR)/debug/lab $@

lab: build
	@scripts/lab-env $(CARGO_TARGET_DIR)/debug/lab up

bench chaos soak: release
	@scripts/lab-env $(CARGO_TARGET_DIR)/release/lab $@ $(ARGS)

fuzz:
	fuzz/run $(ARGS)

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	scripts/check
	deploy/check
	infra/check

test: lint build
	scripts/lab-env cargo test --locked --no-fail-fast -- --test-threads $(TEST_THREADS) $(ONLY)

seeds:
	SEEDS=$(or $(SEEDS),0..100000) cargo test --locked --profile simulation --test simulation -- --nocapture
