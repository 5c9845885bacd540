PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OLDEST := .venv-oldest

WORKERS ?= 2
PYTEST = $(BIN)/pytest -q -n $(WORKERS) --dist worksteal

SCALE ?= laptop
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
.PHONY: bench data reproduce-table1 studies trials costs figures reproduce-ranking bench-ranking bench-searches
.PHONY: bench-commands bench-forecast bench-estimators bench-improve bench-reasons bench-review bench-speed bench-costly bench-pytorch rehearsal docs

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

bench: bench-commands
	$(BIN)/python -m experiments.benchmarks.search_speed
	$(BIN)/python -m experiments.benchmarks.guards speed
	$(BIN)/python -m experiments.benchmarks.deep
	$(BIN)/python -m experiments.benchmarks.transfer
	$(BIN)/python -m experiments.benchmarks.capacity
	$(BIN)/python -m experiments.benchmarks.scaling
	$(BIN)/python -m experiments.benchmarks.less_work rows
	$(BIN)/python -m experiments.benchmarks.less_work covariance

bench-commands: $(READY)
	$(BIN)/python -m experiments.benchmarks.commands

bench-searches: $(READY)
	$(BIN)/python -m experiments.benchmarks.searches mnist --retrained $(or $(RETRAINED),0)
	$(BIN)/python -m experiments.benchmarks.searches compas
	$(BIN)/python -m experiments.benchmarks.flips
	$(BIN)/python -m experiments.benchmarks.guards sets
	$(BIN)/python -m experiments.benchmarks.intervals
	$(BIN)/python -m experiments.benchmarks.exact --alone

bench-forecast: $(READY)
	$(BIN)/python -m experiments.benchmarks.forecast quality
	$(BIN)/python -m experiments.benchmarks.forecast speed
	$(BIN)/python -m experiments.benchmarks.zoo quality
	$(BIN)/python -m experiments.benchmarks.zoo overhead
	$(BIN)/python -m experiments.benchmarks.recipes
	$(BIN)/python -m experiments.benchmarks.new_rows truth
	$(BIN)/python -m experiments.benchmarks.new_rows limits
	$(BIN)/python -m experiments.benchmarks.beyond_retraining
	$(BIN)/python -m experiments.benchmarks.one_table truth
	$(BIN)/python -m experiments.benchmarks.one_table speed
	$(BIN)/python -m experiments.benchmarks.later_rows
	$(BIN)/python -m experiments.benchmarks.learning_curve truth
	$(BIN)/python -m experiments.benchmarks.learning_curve cost

bench-estimators: $(READY)
	for part in search exact forecast; do \
		$(BIN)/python -m experiments.benchmarks.estimators $$part || exit; \
	done

bench-improve: $(READY)
	$(BIN)/pip install --quiet --editable ".[fairlearn]"
	$(BIN)/python -m experiments.benchmarks.improve methods
	$(BIN)/python -m experiments.benchmarks.improve shuffled
	$(BIN)/python -m experiments.benchmarks.fairer adult
	$(BIN)/python -m experiments.benchmarks.fairer shuffled
	$(BIN)/python -m experiments.benchmarks.steadier
	rm -f results/improve/other_settings.csv
	$(BIN)/python -m experiments.benchmarks.other_settings clones
	$(BIN)/python -m experiments.benchmarks.other_settings steadiest
	for library in keras lightgbm; do \
		$(BIN)/python -m experiments.benchmarks.updates $$library || exit; \
	done

# DiCE is no dependency: only this target installs it.
bench-reasons: $(READY)
	$(BIN)/pip install --quiet --target runs/dice --upgrade --no-deps dice-ml raiutils
	for library in keras lightgbm; do \
		PYTHONPATH=runs/dice $(BIN)/python -m experiments.benchmarks.reasons changes $$library || exit; \
		$(BIN)/python -m experiments.benchmarks.reasons speed $$library || exit; \
		$(BIN)/python -m experiments.benchmarks.reasons page $$library || exit; \
	done

bench-review: $(READY)
	$(BIN)/python -m experiments.benchmarks.review whole
	$(BIN)/python -m experiments.benchmarks.review page
	$(BIN)/python -m experiments.benchmarks.strict

# OTHER is a checkout of the version to compare with. Virny is no dependency: only this installs it.
bench-speed: $(READY)
	$(if $(OTHER),$(BIN)/python -m experiments.benchmarks.speed against $(OTHER))
	$(BIN)/pip install --quiet --target runs/virny --upgrade virny
	PYTHONPATH=runs/virny $(BIN)/python -m experiments.benchmarks.speed loop --virny
	for interface in "" --python; do \
		$(BIN)/python -m experiments.benchmarks.speed sizes $$interface \
			--verb review --verb forecast --verb audit --verb improve || exit; \
	done

bench-costly: $(READY)
	for part in passes paper sensitive $(if $(OTHER),"against $(OTHER) cnn" "against $(OTHER) adult"); do \
		$(BIN)/python -m experiments.benchmarks.costly $$part || exit; \
	done

# timm brings its own torchvision and PyTorch, so it gets a venv of its own.
bench-pytorch:
	$(PYTHON) -m venv runs/venv-pytorch
	runs/venv-pytorch/bin/pip install --quiet --editable ".[experiments,torch]" timm transformers
	for part in mnist resnet distilbert; do \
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
	$(BIN)/python -m experiments.benchmarks.aggregation --corankco runs/corankco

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
