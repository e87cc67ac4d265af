PYTHON ?= python3
BIN := .venv/bin
PACKAGE := .venv/.package
INSTALLED := .venv/.installed
OLDEST := .venv-oldest
QUARTO_ENV ?= .quarto-env
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-oldest gpu-check lint lab export bench leaderboard leaderboard-best order-left ablations error-rates guides docs readme

demo: $(PACKAGE)
	$(BIN)/taskorder demo

# The site's tests need the site, which needs Quarto, or micromamba to fetch it.
CAN_BUILD_SITE := $(shell command -v quarto || command -v micromamba)

test: lint $(if $(CAN_BUILD_SITE),docs)
	$(BIN)/python -m compileall -q taskorder  # or each of the tests' hundreds of processes may compile it anew
	$(BIN)/pytest -n 2 --dist loadgroup $(if $(CAN_BUILD_SITE),,--ignore tests/test_site.py)
	$(if $(CAN_BUILD_SITE),,@echo "WARNING: the site was not built or tested. Install Quarto (quarto.org) or micromamba for that.")

# The suite at exactly the minimum versions that settings.ini declares.
test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m compileall -q taskorder
	PATH="$(CURDIR)/$(OLDEST)/bin:$$PATH" pytest -n 2 --dist loadgroup --ignore tests/test_site.py $(PYTEST_FLAGS)

gpu-check: $(INSTALLED)
	@$(BIN)/python -c 'import sys; from benchmarks.gpu import DEVICE; sys.exit(DEVICE == "cpu" and "Torch finds no CUDA or MPS device.")'
	$(BIN)/pytest tests/test_gpu.py -rs
	TASKORDER_COMPILE_ALL=1 $(BIN)/pytest tests/test_compiling.py -rs
	$(BIN)/python -m benchmarks.gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(INSTALLED)
	$(BIN)/jupyter lab nbs/index.ipynb $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS)

export: $(INSTALLED)
	$(BIN)/nbdev-export

bench: $(INSTALLED)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)
	$(BIN)/nbdev-test nbs/guides/benchmarks.ipynb --save
	$(BIN)/nbdev-test nbs/guides/call_times.ipynb --save

leaderboard: $(INSTALLED)
	$(BIN)/python -m benchmarks.leaderboard $(ONLY)
	$(BIN)/nbdev-test nbs/guides/leaderboard.ipynb --save

leaderboard-best: $(INSTALLED)
	$(BIN)/python -m benchmarks.leaderboard.best $(ONLY)
	$(BIN)/nbdev-test nbs/guides/best_leaderboard.ipynb --save

order-left: $(INSTALLED)
	$(BIN)/python -m benchmarks.leaderboard.order_left $(ONLY)
	$(BIN)/nbdev-test nbs/guides/order_left.ipynb --save

ablations: $(INSTALLED)
	$(BIN)/python -m benchmarks.leaderboard.ablations $(ONLY)
	$(BIN)/nbdev-test nbs/guides/ablations.ipynb --save

error-rates: $(INSTALLED)
	$(BIN)/python -m benchmarks.error_rates $(ONLY)
	$(BIN)/nbdev-test nbs/guides/error_rates.ipynb --save

# The guides that train on real data. They run in their own folder, so the data's path is made absolute.
guides: $(INSTALLED)
	@test -d "$(TASKORDER_DATA)" || { echo "Set TASKORDER_DATA to the folder of data that the guides describe."; exit 1; }
	for guide in $(or $(ONLY),regression lora language_model fine_tuning next_month); do \
		TASKORDER_DATA="$$(cd "$(TASKORDER_DATA)" && pwd)" TASKORDER_GUIDES=1 TQDM_DISABLE=1 \
		$(BIN)/nbdev-test nbs/guides/$$guide.ipynb --save --cell-timeout 1800 || exit 1; \
	done

# nbdev would try to install a missing Quarto with sudo, so it is looked for first. It imports nbs/_site.py from the root.
WITH_QUARTO = PYTHONPATH="$(CURDIR)" $(if $(shell command -v quarto),,micromamba run -p $(abspath $(QUARTO_ENV)))
QUARTO = $(if $(shell command -v quarto),,$(QUARTO_ENV))

docs: $(INSTALLED) $(QUARTO)
	rm -rf _proc  # its cache misses changes to the hook and to what the reference lists
	$(BIN)/python nbs/_sidebar.py
	$(WITH_QUARTO) $(BIN)/nbdev-docs
	$(BIN)/python nbs/_search_index.py

readme: $(INSTALLED) $(QUARTO)
	$(BIN)/python -c 'from nbdev.quarto import refresh_quarto_yml; refresh_quarto_yml()'
	$(BIN)/python nbs/_headlines.py
	$(WITH_QUARTO) $(BIN)/nbdev-readme
	@# A name's link to the site would be dead here, and a link to a notebook needs its folder.
	sed -i.bak -E 's#\[(`[^`]+`)\]\([^)]*\.html[^)]*\)#\1#g; s#\]\((\./)?([^):]*\.ipynb)#](nbs/\2#g; s#`CHANGELOG\.md`#[&](CHANGELOG.md)#' README.md && rm README.md.bak

$(QUARTO_ENV):
	@command -v micromamba >/dev/null || { echo "Install Quarto (quarto.org) or micromamba, then try again."; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge quarto

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { echo "Python 3.11+ is needed: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv .venv

$(PACKAGE): settings.ini setup.py pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(INSTALLED): settings.ini setup.py pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[all]'
	touch $(PACKAGE) $@

$(OLDEST)/.installed: settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	sed -nE 's/^.* ([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' settings.ini > $(OLDEST)/versions.txt
	$(OLDEST)/bin/python -m pip install --constraint $(OLDEST)/versions.txt --editable '.[all]'
	touch $@
