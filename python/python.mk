# The Python SDK's share of the targets in the Makefile.
TORCH := $(TOOLS)/torch
AGENTS := $(TOOLS)/agents
TORCH_TESTS ?= tests/pytorch
PYTHON_CODE := python bench/python bench/train deploy examples internal

.PHONY: test-python test-running test-torch test-agents test-gpu lint-python generate-python

test: test-python

test-python: $(VENV)/.installed
	cd python && $(VENV)/bin/python -m pytest -q tests/sdk

test-running: $(VENV)/.installed
	cd python && $(VENV)/bin/python -m pytest -q tests/running

test-torch: $(TORCH)/.installed
	cd python && $(TORCH)/bin/python -m pytest -q $(TORCH_TESTS)

test-agents: $(AGENTS)/.installed
	cd python && $(AGENTS)/bin/python -m pytest -q tests/agents

# It installs nothing, and without Go it takes the programs that are in bin/.
test-gpu: $(if $(shell command -v go),build)
	$(or $(CALLBOARD_PYTHON),python3) python/tests/gpu/main.py

lint: lint-python

lint-python: $(VENV)/.installed
	$(VENV)/bin/ruff check $(PYTHON_CODE)
	$(VENV)/bin/ruff format --check $(PYTHON_CODE)
	cd python && $(VENV)/bin/mypy --config-file ../pyproject.toml callboard callboard_actor.py ../deploy/hatch_build.py ../examples/python ../examples/agents ../bench/python ../bench/train

generate: generate-python

generate-python: $(TOOLS)/protoc/.installed
	mkdir -p $(TOOLS)/generated
	$(PROTOC) --python_out=$(TOOLS)/generated --pyi_out=$(TOOLS)/generated proto/callboard/v1/actor.proto
	for ending in py pyi; do cp $(TOOLS)/generated/callboard/v1/actor_pb2.$$ending python/callboard/_actor_pb2.$$ending; done

# verl's tools need none of its dependencies, which are several GB.
$(AGENTS)/.installed: python/tests/agents/requirements.txt
	python3 -m venv $(AGENTS)
	$(AGENTS)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	$(AGENTS)/bin/pip install --quiet --disable-pip-version-check --no-deps 'verl~=0.10.0'
	touch $@

# PyPI's torch is a CUDA build of several GB, so a CPU build comes from elsewhere.
$(TORCH)/.installed: python/tests/pytorch/requirements.txt
	rm -rf $(TORCH)
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(TORCH) --channel conda-forge python=3.12 pip pytorch-cpu 'transformers>=5.6' protobuf; \
	else \
		python3 -m venv $(TORCH) && \
		$(TORCH)/bin/pip install --quiet --disable-pip-version-check --index-url https://download.pytorch.org/whl/cpu torch; \
	fi
	$(TORCH)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
