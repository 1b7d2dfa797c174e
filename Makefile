PREFIX ?= /usr/local
DESTDIR ?=
CARGO ?= cargo
# Set SLURM_INCLUDE_DIR to the folder that holds slurm/spank.h if the compiler does not find it.

TARGET := $(or $(CARGO_TARGET_DIR),target)
BUILT := $(TARGET)/release
STAGE := $(CURDIR)/build/stage
ROOT := $(DESTDIR)$(PREFIX)
ROLES := jobacct_gather_steptally.so task_steptally.so
INSTALL_INPUT := install -D -m 644 /dev/stdin
# Each is installed at the path that it has under packaging/.
SCRIPTS := $(patsubst packaging/%,%,$(wildcard packaging/lib/steptally/*))
TEXTS := $(patsubst packaging/%,%,$(wildcard packaging/lib/systemd/system/* packaging/share/steptally/*))

.PHONY: all install uninstall deb rpm static stage demo test test-full test-matrix test-packages check-aarch64 fuzz accuracy bench bench-advice lint header clean

# Apart, or the features that the command line turns on in the core would reach the plugin.
all:
	$(CARGO) build --release --locked -p steptally-plugin
	$(CARGO) build --release --locked -p steptally-cli

# Under sudo there is often no cargo, and then what `make` has built is installed as it is.
# `install` unlinks first, so a running step keeps the file that it has loaded.
install: $(if $(shell command -v $(CARGO)),all)
	install -D -m 755 $(BUILT)/steptally "$(ROOT)/bin/steptally"
	install -D -m 644 $(BUILT)/libsteptally.so "$(ROOT)/lib/slurm/steptally.so"
	for role in $(ROLES); do ln -sf steptally.so "$(ROOT)/lib/slurm/$$role"; done
	install -D -m 644 include/steptally.h "$(ROOT)/include/steptally.h"
	for file in $(SCRIPTS); do install -D -m 755 packaging/$$file "$(ROOT)/$$file" || exit; done
	for file in $(TEXTS); do sed 's|@PREFIX@|$(PREFIX)|' packaging/$$file | $(INSTALL_INPUT) "$(ROOT)/$$file" || exit; done
	umask 022 && $(BUILT)/steptally man-pages "$(ROOT)/share/man/man1"
	$(BUILT)/steptally completions bash | $(INSTALL_INPUT) "$(ROOT)/share/bash-completion/completions/steptally"
	$(BUILT)/steptally completions zsh | $(INSTALL_INPUT) "$(ROOT)/share/zsh/site-functions/_steptally"
	$(BUILT)/steptally completions fish | $(INSTALL_INPUT) "$(ROOT)/share/fish/vendor_completions.d/steptally.fish"

uninstall:
	cd "$(ROOT)" && rm -f bin/steptally include/steptally.h $(addprefix lib/slurm/,steptally.so $(ROLES)) $(SCRIPTS) $(TEXTS)
	cd "$(ROOT)" && rm -f share/man/man1/steptally*.1 share/bash-completion/completions/steptally \
		share/zsh/site-functions/_steptally share/fish/vendor_completions.d/steptally.fish

# These three leave their files in build/dist.
deb rpm:
	scripts/setup $@
	$(MAKE) all
	packaging/build $@

static:
	packaging/build static

# The installation that the tests and the demo run.
stage:
	$(MAKE) install DESTDIR=$(STAGE) PREFIX=/usr/local

bench:
	scripts/setup test
	$(MAKE) stage
	scripts/bench

bench-advice:
	scripts/setup advice
	$(MAKE) stage
	scripts/bench-advice

demo:
	scripts/demo

# What is deterministic.
test:
	scripts/setup test browser
	$(MAKE) stage
	$(CARGO) test --locked --workspace
	scripts/test-slurm

# All the rest. The next two targets are its halves.
test-full:
	scripts/setup matrix packages
	$(MAKE) stage
	scripts/test-full

test-matrix:
	scripts/setup matrix
	$(MAKE) stage
	LEGS="$${LEGS:-!(packages|packaged-*)}" scripts/test-full

test-packages:
	scripts/setup packages
	$(MAKE) stage
	LEGS='packages packaged-*' scripts/test-full

check-aarch64:
	scripts/setup aarch64
	scripts/check-aarch64

fuzz:
	scripts/setup build fuzz
	$(MAKE) stage
	scripts/fuzz

accuracy:
	scripts/setup build test accuracy
	$(MAKE) stage
	scripts/accuracy

lint:
	scripts/setup build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) fmt --check --manifest-path fuzz/Cargo.toml
	$(CARGO) clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) --no-default-features -- -D warnings
	scripts/lint

header:
	STEPTALLY_WRITE_HEADER=1 $(CARGO) check --locked -p steptally-plugin

clean:
	$(CARGO) clean
	rm -rf build fuzz/target
