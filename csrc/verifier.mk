# Included by the Makefile, which defines PYTHON.

FUZZ_SECONDS ?= 30
FUZZ_CXX ?= clang++
FUZZ_DIR := build/fuzz
FUZZ_FLAGS := -std=c++17 -O1 -gline-tables-only -Icsrc -pthread -D_GLIBCXX_ASSERTIONS \
	-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
FUZZ_SOURCES := $(filter-out csrc/module.cpp,$(wildcard csrc/*.cpp csrc/*/*.cpp))

.PHONY: fuzz bench-verifier

# One translation unit, so that the standard library is compiled and instrumented once.
$(FUZZ_DIR)/fuzzer: $(FUZZ_SOURCES) $(wildcard csrc/*.h csrc/*/*.h)
	@mkdir -p $(@D)
	printf '#include "%s"\n' $(FUZZ_SOURCES:csrc/%=%) > $(@D)/all.cpp
	$(FUZZ_CXX) $(FUZZ_FLAGS) $(@D)/all.cpp -o $@

# An input that spends its whole budget of work takes about 500 times as long under the sanitizers.
fuzz: $(FUZZ_DIR)/fuzzer ## fuzz the C++ verifier under ASan and UBSan (FUZZ_SECONDS=30; needs clang)
	$(PYTHON) -m tests.verifier.fuzz_seeds $(FUZZ_DIR)/corpus
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -timeout=120 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ_DIR)/ $(FUZZ_DIR)/corpus

bench-verifier: ## time the verifier beside math-verify (needs FEST_SHARED; CORES=1 for one core)
	$(PYTHON) -m bench.verifier $(if $(CORES),--cores $(CORES))
