# Every target but `gpu` sets up what it needs, in folders named .venv*.
SYSTEM_PYTHON ?= python3
PYTHON := .venv/bin/python
TRITON := 3.9.0
# What .[gpu] installs for a user, and the oldest versions that we support. Each torch brings its own Triton.
USER_STACK := torch==2.14.0 transformers==5.25.1
H100_STACK := torch==2.11.0 transformers==5.17.0
INSTALL := -m pip install --quiet --constraint constraints.txt
# One thread each: two test processes would otherwise fight over two cores.
TWO_PYTESTS := -m pytest --quiet --numprocesses 2 --dist worksteal
PYTEST := OMP_NUM_THREADS=1 $(PYTHON) $(TWO_PYTESTS)
ON_EVERY_STACK := tests/trainer/test_whole_life.py tests/trainer/test_background_saves.py

.PHONY: quickstart reproduce evidence setup lint test test-slow test-compile test-wheel test-stacks test-vllm soak bench bench-sampling peers wheels gpu

quickstart: setup
	.venv/bin/fest-fast train quickstart

reproduce: setup
	$(PYTHON) -m reproduce

evidence: setup
	$(PYTHON) -m reproduce.equal_cost

setup: .venv/.ready

.venv/.ready: pyproject.toml setup.py constraints.txt $(wildcard csrc/*.cpp csrc/*.h csrc/*/*.cpp csrc/*/*.h)
	$(SYSTEM_PYTHON) -m venv .venv
	$(PYTHON) $(INSTALL) torch
	$(PYTHON) -c "import triton" 2>/dev/null || $(PYTHON) $(INSTALL) triton==$(TRITON)
	$(PYTHON) $(INSTALL) --editable ".[dev]"
	touch $@

lint: setup
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	.venv/bin/lint-imports --no-cache

# The tests start hundreds of reward workers, which would each compile our source if it had no bytecode.
test: setup
	$(PYTHON) -m compileall -q fest_fast kernels tests
	$(PYTEST)

test-slow: setup .venv-transformers-4/.ready
	$(PYTEST) -m slow

test-compile: setup .venv-vllm/.ready .venv-h100/.ready
	for venv in .venv .venv-vllm .venv-h100; do \
		TRITON_INTERPRET=0 OMP_NUM_THREADS=1 $$venv/bin/python $(TWO_PYTESTS) -m compile tests/kernels || exit; \
	done

# To open our saved models with. It goes before .venv on the path.
.venv-transformers-4/.ready: | .venv/.ready
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target $(@D) \
		transformers==4.57.6 tokenizers==0.22.2 huggingface_hub==0.36.0
	touch $@

soak: setup
	OMP_NUM_THREADS=1 $(PYTHON) -m tests.soak

test-wheel: setup
	$(PYTEST) -m wheel tests/test_package.py

test-stacks: setup .venv-vllm/.ready .venv-h100/.ready
	for venv in .venv-vllm .venv-h100; do \
		CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $$venv/bin/python $(TWO_PYTESTS) -m "" $(ON_EVERY_STACK) || exit; \
	done

test-vllm: setup .venv-vllm/.ready
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 .venv-vllm/bin/python -m pytest --quiet -m vllm tests/real_vllm

# A venv with the given versions, and those of constraints.txt for all that does not follow from them.
define stack
	$(SYSTEM_PYTHON) -m venv --clear $(@D)
	{ grep -vE '^(torch|transformers|tokenizers|huggingface_hub)==' constraints.txt; printf '%s\n' $(1); } > $(@D)/constraints.txt
	$(STACK_INSTALL) $(1) accelerate cloudpickle datasets hypothesis "math-verify[antlr4_13_2]" peft pydantic \
		pytest pytest-xdist tensorboard
endef
STACK_INSTALL = $(@D)/bin/python -m pip install --quiet --constraint $(@D)/constraints.txt

.venv-h100/.ready: constraints.txt
	$(call stack,$(H100_STACK))
	touch $@

# With vLLM's own wheel, but not the GPU libraries that only it asks for.
.venv-vllm/.ready: constraints.txt
	$(call stack,$(USER_STACK))
	$(STACK_INSTALL) --no-deps vllm==0.35.0
	$(@D)/bin/python scripts/vllm_cpu_requirements.py > $(@D)/requirements.txt
	$(STACK_INSTALL) --no-warn-conflicts -r $(@D)/requirements.txt
	touch $@

# verl's kernel needs none of what verl depends on.
peers: setup
	$(PYTHON) $(INSTALL) --editable ".[dev,bench]"
	$(PYTHON) $(INSTALL) --no-deps verl==0.9.1

bench: peers
	$(PYTHON) -m bench.kernels
	$(PYTHON) -m bench.grad_vocab
	$(PYTHON) -m bench.step
	$(PYTHON) -m bench.overnight
	$(PYTHON) -m bench.report

bench-sampling: setup .venv-vllm/.ready
	CUDA_VISIBLE_DEVICES= PYTHONPATH=kernels .venv-vllm/bin/python -m bench.sampling
	$(PYTHON) -m bench.report

# The peers, and what a machine with torch and transformers still lacks for them and for us, to carry offline.
WHEELS_FOR ?= --python-version 3.12 --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64
DOWNLOAD := $(SYSTEM_PYTHON) -m pip download --quiet --only-binary :all: $(WHEELS_FOR) --constraint constraints.txt --dest .whl

wheels:
	$(DOWNLOAD) cloudpickle pydantic "pybind11>=3"
	$(DOWNLOAD) --no-deps math-verify latex2sympy2_extended antlr4-python3-runtime \
		liger-kernel trl cut-cross-entropy verl==0.9.1 datasets dill multiprocess

# Offline and from the source tree, with the machine's own torch. Wheels in .whl/ are added to what it has.
OUT ?= bench/results
PART ?=
MINUTES ?= 8
SAMPLING_MINUTES ?= $(MINUTES)
GPU_PYTHON ?= python3
GPU := PYTHONPATH=.:kernels:.venv-carried HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 $(GPU_PYTHON)

gpu:
	@$(GPU) -c "import torch, sys; torch.cuda.is_available() or sys.exit('make gpu: $(GPU_PYTHON) finds no GPU')"
	$(if $(wildcard .whl/*.whl),$(GPU) -m pip install -q --no-index --no-deps -U --target .venv-carried .whl/*.whl)
	-$(GPU) -c "import fest_fast.verifier._native" 2>/dev/null || $(GPU) setup.py --quiet build_ext --inplace
	@$(GPU) scripts/gpu_parts.py --out "$(OUT)" --minutes $(MINUTES) --sampling-minutes $(SAMPLING_MINUTES) $(PART)

fuzz bench-verifier: setup

include csrc/verifier.mk
