# build and test need only Go. lint also needs Python 3.10 and Node.js 20 or later, test-ui
# Node.js and Chromium, and conformance Python, Java 17 and Maven. They install their other
# tools and libraries, pinned. interop needs Linux and micromamba, which installs RabbitMQ.

PYTHON ?= python3
MVN ?= mvn
JAVA ?= java
# These programs end before the optimising compiler would pay for itself.
JVM_FLAGS := -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
# Profiles of conformance/spring/pom.xml, which pins their versions.
SPRING_RELEASES ?= boot3 boot4

# golangci-lint takes minutes to compile, so clones share it.
GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/leveret-tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/leveret-tools/nfpm-$(NFPM_VERSION)/nfpm
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
VENV := .venv
UI_TOOLS := mgmt/ui/node_modules/.package-lock.json

maven = MAVEN_OPTS="$(JVM_FLAGS) $$MAVEN_OPTS" $(MVN) --batch-mode --quiet
# $(1) is a build's folder, $(2) the folder of libraries in it, and $(3) the main class.
java_command = '$(JAVA) $(JVM_FLAGS) -cp conformance/$(1)/classes:conformance/$(1)/$(2)/* leveret.conformance.$(3)'
spring_commands = $(foreach app,boot cloud,$(call java_command,spring/target/$(1),$(app),$(app).Application))
SPRING_BUILDS := $(addprefix spring-,$(SPRING_RELEASES))

.PHONY: build dist test test-ui lint lint-go lint-python lint-ui conformance examples tutorial interop interop-cluster upgrade hop $(SPRING_BUILDS)

build:
	CGO_ENABLED=0 go build -o leveret ./cmd/leveret

dist: $(NFPM)
	NFPM=$(NFPM) PYTHON=$(PYTHON) packaging/dist $(PLATFORMS)

test:
	go test ./...

test-ui: build $(UI_TOOLS)
	npm --prefix mgmt/ui test

lint: lint-go lint-python lint-ui

lint-ui: $(UI_TOOLS)
	npm --prefix mgmt/ui run lint

lint-go: $(GOLANGCI_LINT)
	go vet ./...
	cd bench/amqpload && GOOS=linux go vet ./...
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "gofmt would change:" $$files >&2; exit 1; }
	go mod tidy -diff
	$(GOLANGCI_LINT) run ./...

lint-python: $(VENV)/lint-installed
	$(VENV)/bin/ruff check --extend-per-file-ignores bench/compare:SIM905 conformance bench/compare bench/chart
	$(VENV)/bin/ruff check --config conformance/pyproject.toml examples
	$(VENV)/bin/ruff format --check --config conformance/pyproject.toml conformance examples/python
	$(VENV)/bin/mypy --config-file conformance/pyproject.toml conformance/run.py conformance/pika
	$(VENV)/bin/mypy --config-file conformance/pyproject.toml conformance/celery examples/python
	$(VENV)/bin/mypy --config-file conformance/pyproject.toml bench/chart

# Runs the client applications against a fresh Leveret, or against AMQP_URL if that is set.
conformance: $(if $(AMQP_URL),,build) $(VENV)/clients-installed hop $(SPRING_BUILDS)
	$(VENV)/bin/python conformance/run.py ./leveret \
		'$(VENV)/bin/python conformance/pika/main.py' \
		'$(VENV)/bin/python conformance/celery/main.py' \
		$(call java_command,hop/target,lib,Hop) \
		$(foreach release,$(SPRING_RELEASES),$(call spring_commands,$(release)))

# Runs the tests of links and migration against a RabbitMQ on loopback, which takes five ports.
INTEROP_PORT ?= 25670
INTEROP_PACKAGES ?= ./link/... ./cmd/leveret/internal/migrate ./cmd/leveret
interop:
	trap 'bench/reference-rabbitmq stop $(INTEROP_PORT)' EXIT; \
	bench/reference-rabbitmq start $(INTEROP_PORT) && bench/reference-rabbitmq ctl $(INTEROP_PORT) -q await_startup && \
	LEVERET_REFERENCE_AMQP=127.0.0.1:$(INTEROP_PORT) LEVERET_REFERENCE_HTTP=127.0.0.1:$$(($(INTEROP_PORT) + 1)) \
		go test -count=1 -p 1 -run Interop $(INTEROP_PACKAGES)

# Migrates from a cluster of three RabbitMQs, which the test starts and stops. They take 25 ports.
interop-cluster:
	LEVERET_REFERENCE_CLUSTER=$(INTEROP_PORT) go test -count=1 -v -run InteropCluster ./cmd/leveret/internal/migrate

# Upgrades a cluster of the last release, which is built from this repository's history.
RELEASED_COMMIT := dc8d11e
RELEASED := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/leveret-tools/leveret-$(RELEASED_COMMIT)/leveret
upgrade: $(RELEASED)
	LEVERET_RELEASED=$(RELEASED) go test -count=1 -run Upgrade ./cmd/leveret

$(RELEASED):
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $(RELEASED_COMMIT) | tar -x -C $(@D)/source
	CGO_ENABLED=0 go -C $(@D)/source build -o $@ ./cmd/leveret

# Runs the programs in examples/ likewise, and checks what they print and leave behind.
check_example = $(VENV)/bin/python conformance/pika/check_example.py
examples: $(if $(AMQP_URL),,build) $(VENV)/clients-installed
	$(maven) --file examples/spring/pom.xml -Dmaven.compiler.showDeprecation -Dmaven.compiler.failOnWarning package
	$(VENV)/bin/python conformance/run.py ./leveret \
		'$(check_example) example.spring.orders $(JAVA) $(JVM_FLAGS) -jar examples/spring/target/orders.jar' \
		'$(check_example) example.go.orders go run ./examples/go' \
		'$(check_example) example.python.orders $(VENV)/bin/python examples/python/orders.py'

# Runs the commands of the tutorial, and checks what they print.
tutorial: build
	$(PYTHON) conformance/pika/check_tutorial.py ./leveret docs/tutorial.md

$(SPRING_BUILDS): spring-%:
	$(maven) --file conformance/spring/pom.xml --activate-profiles $* compile

hop:
	$(maven) --file conformance/hop/pom.xml compile

$(UI_TOOLS): mgmt/ui/package-lock.json
	npm --prefix mgmt/ui ci

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(VENV)/clients-installed: conformance/pika/requirements.txt conformance/celery/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check $(addprefix --requirement ,$^)
	touch $@

# mypy reads the clients' type annotations.
$(VENV)/lint-installed: conformance/requirements-lint.txt $(VENV)/clients-installed
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
