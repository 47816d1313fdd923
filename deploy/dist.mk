# Packing and installing. The programs get a prefix, since a bare "head" would hide the system's own.
PREFIX ?= /usr/local
DIST   ?= dist
DIST_GOFLAGS ?= -trimpath

VERSION := $(shell sh deploy/version.sh)
ARCHIVE = callboard-$(VERSION)-$(shell go env GOOS)-$(shell go env GOARCH)
PACKED  = $(DIST)/$(ARCHIVE)
PROGRAMS := head worker actorgen

.PHONY: wheel dist install uninstall stage-programs
.SILENT: wheel dist install uninstall stage-programs

# deploy/hatch_build.py builds the programs into it, and gathers their dependencies' licences.
WHEEL = CALLBOARD_VERSION=$(VERSION) CALLBOARD_GOFLAGS="$(DIST_GOFLAGS)" python3 -m pip wheel --quiet --disable-pip-version-check --no-deps . --wheel-dir

wheel:
	$(WHEEL) "$(DIST)"
	echo wrote "$(DIST)"/callboard-$(VERSION)-*.whl

dist: stage-programs
	$(WHEEL) "$(PACKED)/python"
	cd "$(PACKED)" && python3 -m zipfile --extract python/*.whl wheel && mv wheel/*.dist-info/extra_metadata/licenses . && rm -r wheel
	cp -R LICENSE README.md configs deploy docs "$(PACKED)"
	rm "$(PACKED)/configs/embed.go"
	cd "$(PACKED)/deploy" && rm -rf dist.mk version.sh hatch_build.py __pycache__
	find "$(PACKED)" -type f \( -name token -o -name '*.token' -o -name '.callboard-*.env' \) -delete
	tar --owner=0 --group=0 -czf "$(PACKED).tar.gz" -C "$(DIST)" "$(ARCHIVE)"
	cd "$(DIST)" && sha256sum "$(ARCHIVE).tar.gz" > "$(ARCHIVE).tar.gz.sha256"
	echo "wrote $(PACKED).tar.gz"

COMPLETIONS = bash-completion/completions/callboard-$(1) zsh/site-functions/_callboard-$(1) fish/vendor_completions.d/callboard-$(1).fish
INSTALLED   = $(PROGRAMS:%=bin/callboard-%) $(addprefix share/,$(call COMPLETIONS,head) $(call COMPLETIONS,worker))

# install(1) replaces a file rather than writing into it, so running programs are left alone.
install: stage-programs
	for file in $(INSTALLED); do \
		case $$file in bin/*) mode=755;; *) mode=644;; esac; \
		mkdir -p "$(DESTDIR)$(PREFIX)/$${file%/*}" && install -m $$mode "$(PACKED)/$$file" "$(DESTDIR)$(PREFIX)/$$file" || exit; \
	done
	echo "installed $(PROGRAMS:%=callboard-%) in $(DESTDIR)$(PREFIX)/bin"

uninstall:
	for file in $(INSTALLED); do rm -f "$(DESTDIR)$(PREFIX)/$$file"; done

stage-programs:
	rm -rf "$(PACKED)"
	go build $(DIST_GOFLAGS) -ldflags "-s -X $(MODULE)/internal/base/wire.stamp=$(VERSION)" -o "$(PACKED)/bin/" $(PROGRAMS:%=./cmd/%)
	cd "$(PACKED)" && for name in $(PROGRAMS); do mv bin/$$name bin/callboard-$$name || exit; done
	cd "$(PACKED)" && for name in head worker; do for file in $(call COMPLETIONS,$$name); do \
		mkdir -p share/$${file%/*} && bin/callboard-$$name completion $${file%%[-/]*} > share/$$file || exit; \
	done; done

test-slow: $(TOOLS)/kubernetes/.installed $(VENV)/.installed

$(TOOLS)/kubernetes/.installed:
	@command -v micromamba >/dev/null || { echo "the Kubernetes test needs micromamba, to install its API server from conda-forge"; exit 1; }
	rm -rf $(TOOLS)/kubernetes
	micromamba create --yes --quiet --prefix $(TOOLS)/kubernetes --channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd
	touch $@
