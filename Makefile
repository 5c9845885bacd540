PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OLDEST := .venv-oldest

WORKERS ?= 2
PYTEST = $(BIN)/pytest -q -n $(WORKERS) --dist worksteal

SCALE ?= laptop
BENCHMARK = $(BIN)/python -m experiments.benchmarks
NETWORKS := mnist pneumoniamnist cifar10 vit
# What the slow tier repeats on JAX. `make test-jax` adds the rest of the core.
ON_JAX := tests/models/keras/test_evaluation.py tests/search/test_cma_es.py \
	tests/search/test_stronger.py::test_exported_members_end_at_the_edge_less_the_margin \
	tests/workflows/test_audit.py tests/workflows/test_flip.py \
	tests/workflows/test_forecast.py::test_its_figures_are_those_of_its_exported_runs \
	tests/released tests/tasks/test_classification.py \
	tests/tasks/test_regression.py::test_a_threshold_or_top_k_makes_decisions_that_flip
CORE_TESTS := $(addprefix tests/workflows/test_,audit.py flip.py forecast.py) \
	tests/models/keras tests/models/test_contract.py \
	tests/retraining tests/search tests/released tests/tasks \
	tests/film/test_rebuild.py tests/film/test_model_kinds.py tests/film/test_further_sites.py \
	tests/workflows/test_improve.py tests/workflows/test_steadier.py \
	tests/workflows/test_reasons.py tests/runs/test_folder.py tests/ranking/test_members.py

.PHONY: demo test test-all test-slow test-long test-marked-slow test-jax test-oldest lint
.PHONY: docs data reproduce-table1 studies trials costs figures rehearsal reproduce-ranking
.PHONY: bench bench-speed bench-commands bench-searches bench-ranking bench-pytorch
.PHONY: bench-forecast bench-improve bench-reasons

demo: $(READY)
	$(BIN)/diverse demo --out runs/demo

# The manual as a site, in build/site. A broken link or docstring fails it.
docs: $(READY)
	rm -rf build/manual && mkdir -p build/manual
	cp -R README.md CHANGELOG.md docs notebooks results build/manual
	$(BIN)/mkdocs build

test: $(READY)
	$(PYTEST) -m "not slow and not long"

test-all: test test-slow test-long

test-long: $(READY)
	$(PYTEST) -m long

test-slow: test-marked-slow
	$(MAKE) test-jax CORE_TESTS="$(ON_JAX)"

test-marked-slow: $(READY)
	$(PYTEST) -m "slow and not long"

test-jax: $(READY)
	KERAS_BACKEND=jax $(PYTEST) $(CORE_TESTS) --ignore tests/models/keras/test_backends.py

# The quick tier, and the zoo of networks, on the oldest version of each dependency.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -q -n $(WORKERS) --dist worksteal -m "not slow and not long"
	$(OLDEST)/bin/python -m pytest -q -n $(WORKERS) -m "slow or long" tests/film/test_model_kinds.py

lint: $(READY) docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers that are compared with are no dependencies: only these targets install them.
bench: bench-speed bench-commands bench-searches bench-ranking

bench-speed: $(READY)
	$(BIN)/pip install --quiet --target runs/virny --upgrade virny
	$(BENCHMARK).speed adult
	$(BENCHMARK).speed sizes
	$(BENCHMARK).one_table speed
	PYTHONPATH=runs/virny $(BENCHMARK).speed loop --virny
	$(BENCHMARK).forecast speed --rounds 1

bench-commands: $(READY)
	$(BENCHMARK).commands
	$(BENCHMARK).page

bench-searches: $(READY)
	$(BIN)/pip install --quiet --target runs/rashomon --upgrade --no-deps rashomon-py
	$(BENCHMARK).searches mnist
	$(BENCHMARK).search_speed
	$(BENCHMARK).intervals
	PYTHONPATH=runs/rashomon $(BENCHMARK).exact

bench-forecast: $(READY)
	$(BENCHMARK).forecast quality
	$(BENCHMARK).new_rows truth
	$(BENCHMARK).new_rows limits
	$(BENCHMARK).zoo
	$(BENCHMARK).recipes
	$(BENCHMARK).beyond_retraining
	$(BENCHMARK).one_table truth
	$(BENCHMARK).learning_curve

bench-improve: $(READY)
	$(BIN)/pip install --quiet --editable ".[fairlearn]"
	rm -f results/improve/other_settings.csv
	$(BENCHMARK).other_settings clones
	$(BENCHMARK).other_settings steadiest
	$(BENCHMARK).steadier
	$(BENCHMARK).updates keras
	$(BENCHMARK).updates lightgbm
	$(BENCHMARK).fairer adult
	$(BENCHMARK).fairer shuffled
	$(BENCHMARK).improve methods
	$(BENCHMARK).improve shuffled

bench-reasons: $(READY)
	$(BIN)/pip install --quiet --target runs/dice --upgrade --no-deps dice-ml raiutils
	PYTHONPATH=runs/dice $(BENCHMARK).reasons keras
	PYTHONPATH=runs/dice $(BENCHMARK).reasons lightgbm

# timm brings its own torchvision and PyTorch, so it gets a venv of its own.
bench-pytorch:
	$(PYTHON) -m venv runs/venv-pytorch
	runs/venv-pytorch/bin/pip install --quiet --editable ".[experiments,torch]" timm transformers
	for part in "mnist --seeds 1" resnet distilbert; do \
		runs/venv-pytorch/bin/python -m experiments.benchmarks.pytorch $$part || exit; \
	done

data: $(READY)
	$(BIN)/pip install --quiet --editable ".[$$($(BIN)/python -m experiments.fetch --extras $(DATA))]"
	$(BIN)/python -m experiments.fetch $(DATA)

reproduce-table1: $(READY)
	$(BIN)/python -m experiments.table1 --scale $(SCALE)

studies: $(READY)
	status=0; for network in $(NETWORKS); do \
		$(BIN)/python -m experiments.$$network --scale $(SCALE) --study || status=1; \
	done; exit $$status

# The paired runs and the times on which the claims are judged. The ViT has none.
trials: $(READY)
	for network in $(filter-out vit,$(NETWORKS)); do \
		$(BIN)/python -m experiments.trials $$network --scale $(SCALE) --seeds $(or $(SEEDS),5) || exit; \
	done

costs: $(READY)
	for network in $(filter-out vit,$(NETWORKS)); do \
		$(BIN)/python -m experiments.costs $$network --scale $(SCALE) || exit; \
	done

figures: $(READY)
	$(BIN)/python -m experiments.figures --scale $(SCALE)

rehearsal: $(READY)
	$(BIN)/python -m experiments.rehearsal

reproduce-ranking: $(READY)
	$(BIN)/python -m experiments.ranking

# corankco is under the GPL, so it is no dependency: only this target installs it.
bench-ranking: $(READY)
	$(BIN)/pip install --quiet --target runs/corankco --upgrade corankco
	$(BENCHMARK).aggregation --corankco runs/corankco

$(READY): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(OLDEST)/.installed: setup.cfg
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -n '/^install_requires/,/^$$/s/^ *\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2.*/p' $< > $(OLDEST)/pins.txt
	sed -nE 's/^ *(catboost|lightgbm|xgboost-cpu)>=([0-9.]*).*/\1==\2.*/p' $< >> $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/pins.txt --editable ".[test]"
	touch $@
