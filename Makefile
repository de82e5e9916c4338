PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint endure bench models

demo: .venv/has-service
	$(BIN)/vsensor demo

test: .venv/has-all
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/has-all
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.13 ci --colors=off --error-on-warnings service/vsensor/dashboard

endure: .venv/has-all
	$(BIN)/pytest -q -m long
	$(BIN)/python benchmarks/soak.py

bench: .venv/has-all
	status=0; for name in serving wavelets polling year startup backfill export; do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

# The hyperparameters are the papers'; the steps are fewer.
models: .venv/has-all
	for structure in six-dof beam frame; do $(BIN)/vsensor simulate $$structure --out build/$$structure || exit; done
	$(BIN)/vsensor train build/six-dof/train-all.npz --out models/six-dof --kind response-cnn --target dof4 \
		--references dof1,dof3,dof5 --window 15 --kernel1 6 --kernel2 5 --filters 10 --hidden 5 --steps 50000
	$(BIN)/vsensor train build/beam/train-*.npz --out models/beam --kind response-cnn --target loc06 \
		--references loc03,loc05,loc07,loc09,loc11,loc13 --window 40 --kernel1 20 --kernel2 8 --filters 40 \
		--hidden 10 --batch-size 150 --steps 40000
	$(BIN)/vsensor train build/frame/train-*.npz --out models/frame --kind cwt-cnn --target CU_3 \
		--references BR_3,BL_3

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-service: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e '.[train,webgpu,dev]'
	touch $@ .venv/has-service
