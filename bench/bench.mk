# make bench [CASES=call_sync,step_*] [RAY=no] [DRIVER=remote]
BENCH_PYTHON := $(if $(filter no,$(RAY)),$(VENV),$(TOOLS)/ray)

.PHONY: bench

bench: $(BENCH_PYTHON)/.installed
	go build -o bench/out/bin/ ./cmd/head ./cmd/worker ./bench ./bench/peer
	bench/out/bin/bench -cases '$(CASES)' -python $(BENCH_PYTHON)/bin/python $(if $(filter no,$(RAY)),-without-ray) $(if $(filter remote,$(DRIVER)),-remote-driver)

$(TOOLS)/ray/.installed: bench/requirements.txt
	python3 -m venv $(TOOLS)/ray
	$(TOOLS)/ray/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

.PHONY: bench-overlap bench-growth bench-episodes

bench-episodes: $(VENV)/.installed

bench-overlap bench-growth bench-episodes: bench-%:
	go test -run '^$$' -bench . -benchtime 1x -timeout 30m ./bench/$*

# make bench-train [CASES=grpo_*] [FLAGS='--model NAME --scale 0.5']
.PHONY: bench-train

bench-train: $(TORCH)/.installed
	go build -o bench/out/bin/ ./cmd/head
	$(TORCH)/bin/python bench/train/main.py --head bench/out/bin/head --cases '$(or $(CASES),*)' $(FLAGS)
