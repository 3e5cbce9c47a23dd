# SMAX (through gymnax) and the tests (through onnxruntime) install on no Python newer than .python-version's.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
STUBS_OUT ?= proto

TOOLS := .tools
BUILDER ?= docker
IMAGES ?= replay controller learner actor
TAG ?= local
CLUSTER_TESTS ?= tests/deploy/cluster/real_sweep.py tests/deploy/cluster/real_pods.py

.PHONY: train test lint stubs images deploy-tools test-cluster

train: .venv/.installed
	$(BIN)/foxfleet train

test: lint
	$(BIN)/pytest -n 3 --dist loadfile

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Such as: make images IMAGES="learner-cuda actor-grf" REGISTRY=registry.example/team TAG=v1
images:
	$(foreach image,$(IMAGES),$(BUILDER) build -f deploy/Dockerfile --target $(image) $(BUILD_ARGS) \
		-t $(if $(REGISTRY),$(REGISTRY)/)foxfleet-$(image):$(TAG) . &&) true

# What the tests of deploy/ need. Without it, `make test` skips them. It takes Debian, micromamba and npm.
deploy-tools: $(TOOLS)/control-plane/.installed $(TOOLS)/promtool $(TOOLS)/node_modules/.installed

# On a node of its own, or with CLUSTER=KUBECONFIG on a cluster that has the images. See docs/kubernetes.md.
test-cluster: .venv/.dev-installed $(TOOLS)/control-plane/.installed $(if $(CLUSTER),,$(TOOLS)/node/.installed)
	PYTHONPATH="tests:$$PYTHONPATH" $(if $(CLUSTER),FOXFLEET_TEST_KUBECONFIG="$(CLUSTER)",$(BIN)/python -m deploy.cluster.node) \
		$(BIN)/pytest -xv $(CLUSTER_TESTS)

# Generated code refuses a runtime older than its generator, so pyproject.toml's grpcio and protobuf rise with it.
stubs: .venv/.dev-installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
		$(foreach kind,python grpc_python mypy mypy_grpc,--$(kind)_out="$(STUBS_OUT)") proto/foxfleet_proto/v1/*.proto

.venv/.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

.venv/.dev-installed: .venv/.installed
	$(BIN)/pip install -c constraints.txt -e ".[dev,smax,pettingzoo,gymnasium,cluster,export]"
	touch $@

$(TOOLS)/control-plane/.installed:
	micromamba create -qy -p "$(CURDIR)/$(@D)" -c conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd prometheus
	touch $@

$(TOOLS)/node/.installed:
	micromamba create -qy -p "$(CURDIR)/$(@D)" -c conda-forge kubernetes-node=1.34 coredns buildah
	touch $@

# Unpacked, because installing the package would start a Prometheus server.
$(TOOLS)/promtool:
	mkdir -p $(TOOLS) && cd $(TOOLS) && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb debian \
		&& mv debian/usr/bin/promtool . && rm -r debian prometheus_*.deb

$(TOOLS)/node_modules/.installed:
	npm install --prefix $(TOOLS) --no-audit --no-fund --ignore-scripts @grafana/schema@13.2.3 typescript@7.1
	touch $@
