PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?= run $(MODEL) "Why is the sky blue? Answer in two sentences."
PREFIX ?= build/install

# Apple's make otherwise starts simple commands itself, and misses this PATH.
SHELL := /bin/bash
export PATH := $(CURDIR)/.env/tools/bin:$(PATH)
setup = $(PYTHON) scripts/setup_env.py

# A Mac builds the Metal back end, and Linux runs its kernels in a simulator.
ifeq ($(shell uname),Darwin)
metal_groups = apple
else
simulator_groups = simulator
endif

.PHONY: program build install run test test-arm test-full fuzz lint format bundle clean

program:
	@$(setup) tools libs http $(metal_groups)
	@test -f build/build.ninja || cmake --preset default >&2
	@cmake --build build --target skerry >&2

build: program
	@$(setup) mpi $(simulator_groups)
	@ln -sfn ../../.env/mpi/bin/mpirun build/bin/mpirun

install: program
	cmake --build build --target skerry_installed skerry_library
	cmake --install build --prefix "$(PREFIX)"

run: program
	@build/bin/skerry $(ARGS)

test: build
	@$(setup) oracles bindings apple
	@ln -sfn ../../.env/oracles/bin/python build/bin/python
	cmake --build build
	ctest --test-dir build --output-on-failure -j2

test-arm:
	@$(setup) tools libs arm
	cmake -S tests/cpu/arm -B build-arm -G Ninja
	cmake --build build-arm
	.env/arm/bin/qemu-execve-aarch64 -cpu max -L .env/arm/aarch64-conda-linux-gnu/sysroot build-arm/bin/check_arm $(OPS)

test-full: test test-arm
	cmake --preset threads
	cmake --build build-threads --target skerry
	SKERRY_BUILD=build .env/oracles/bin/python -m pytest -m slow
	cmake --preset sanitize
	cmake --build build-sanitize
	ctest --test-dir build-sanitize --output-on-failure -j2 -LE oracle
	if command -v nvcc; then cmake --preset every-gpu && cmake --build build-every-gpu --target skerry_cuda; fi

fuzz:
	@$(setup) tools libs http oracles fuzz
	cmake --preset fuzz
	cmake --build build-fuzz --target fuzzers
	.env/oracles/bin/python tests/fuzz/run.py $(FUZZ)

lint: build
	@$(setup) lint oracles bindings
	cmake --build build
	$(PYTHON) scripts/lint.py

format:
	@$(setup) lint
	$(PYTHON) scripts/lint.py --fix

bundle: program
	cmake --build build --target skerry_installed
	rm -rf build/bundle
	cmake --install build --component program --prefix build/bundle/skerry --strip
	tar -czf build/skerry.tar.gz -C build/bundle skerry

clean:
	rm -rf build build-*/
