# Each target makes the environment that it needs, under .venv/.
PYTHON ?= python3
CORPUS ?= build/corpus
GRAPHS ?= 2000
# The commit of version 0.1.0, which the benchmark of large graphs compares with.
RELEASE = f64037f
DEMO = .venv/demo/bin
TEST = .venv/test/bin
BENCH = .venv/bench/bin
EXPORT = .venv/corpus/bin

.PHONY: demo test test-wheel test-oldest fuzz bench corpus clean

demo: .venv/demo/ready
	mkdir -p build/demo
	$(DEMO)/python scripts/example_model.py build/demo/example.onnx
	cd build/demo && ../../$(DEMO)/graphkit run ../../passes.yaml example.onnx
	$(DEMO)/graphkit cost build/demo/example.onnx --by module --depth 1
	$(DEMO)/graphkit draw build/demo/example.onnx -o build/demo/example.html
	@if command -v dot >/dev/null; then $(DEMO)/graphkit draw build/demo/example.onnx --depth 1 -o build/demo/example.svg; \
	else echo "Install Graphviz to get a picture as well."; fi

test: .venv/test/ready
	sh scripts/install_test_programs.sh
	$(TEST)/ruff check
	$(TEST)/ruff format --check
	$(TEST)/mypy
	$(TEST)/pytest -q -n auto --maxprocesses 4
	$(MAKE) test-wheel

# Random graphs through the rewriting passes. The seeds are new on each run, unless SEED gives the first.
fuzz: .venv/test/ready
	$(TEST)/python -m tests.fuzz.check $(GRAPHS) $(SEED)

test-wheel:
	PYTHON=$(PYTHON) sh scripts/check_wheel.sh

# The tests that need no torch, with every dependency at its lower bound.
test-oldest:
	$(PYTHON) -m venv --clear .venv/oldest
	.venv/oldest/bin/python scripts/lower_bounds.py > .venv/oldest/bounds.txt
	.venv/oldest/bin/python -m pip install --quiet --constraint .venv/oldest/bounds.txt --editable ".[runtime]" pytest
	.venv/oldest/bin/pytest -q

# The corpus needs torch. The benchmark runs without it, since onnxsim imports torch when it can.
corpus: .venv/corpus/ready
	$(EXPORT)/python benchmarks/corpus.py $(CORPUS)

bench: corpus .venv/bench/ready .venv/release/ready build/peers/ready
	$(BENCH)/python -m compileall -q graphkit opsets
	$(BENCH)/python benchmarks/bench.py $(CORPUS)
	$(BENCH)/python benchmarks/bench_scale.py .venv/release/bin/graphkit
	$(BENCH)/python benchmarks/bench_memory.py $(CORPUS)
	$(EXPORT)/python benchmarks/batch_models.py build/batch
	$(BENCH)/python benchmarks/bench_batch.py build/batch
	$(EXPORT)/python benchmarks/fuse_models.py build/fuse
	$(EXPORT)/python benchmarks/bench_fuse.py build/fuse
	$(EXPORT)/python benchmarks/precision_models.py build/trained
	$(EXPORT)/python benchmarks/bench_precision.py build/trained $(CORPUS) --peers build/peers
	$(EXPORT)/python benchmarks/bench_llm.py
	$(EXPORT)/python benchmarks/bench_train.py

# These converters pin other versions of onnx, so they are installed apart and without their dependencies.
build/peers/ready: .venv/corpus/ready
	$(EXPORT)/python -m pip install --quiet --no-deps --target build/peers --requirement benchmarks/precision_peers.txt
	touch $@

.venv/release/ready:
	$(PYTHON) -m venv .venv/release
	git archive --output .venv/release/graphkit.tar.gz --prefix graphkit/ $(RELEASE)
	.venv/release/bin/python -m pip install --quiet .venv/release/graphkit.tar.gz
	touch $@

clean:
	rm -rf .venv build

extras_demo =
extras_test = [runtime,torch,test]
extras_corpus = [runtime,torch,corpus]
extras_bench = [runtime,bench]

.PRECIOUS: .venv/%/ready
.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install --quiet --editable ".$(extras_$*)"
	touch $@
