# Packing and installing. The programs get a prefix, since a bare "head" would hide the system's own.
PREFIX ?= /usr/local
DIST   ?= dist
DIST_GOFLAGS ?= -trimpath

RELEASE := $(shell sed -n 's/^RELEASE = "\(.*\)"/\1/p' python/callboard/_version.py)
# A commit that is not the release's tag is named as internal/base/wire/version.go names it.
VERSION := $(RELEASE)$(shell git describe --tags --match v$(RELEASE) --dirty 2>/dev/null | grep -qx v$(RELEASE) || \
	{ printf +g; git describe --always --exclude '*' --abbrev=12 --dirty=.dirty 2>/dev/null || echo unknown; } | sed s/gunknown/unknown/)
ARCHIVE = callboard-$(VERSION)-$(shell go env GOOS)-$(shell go env GOARCH)
PACKED  = $(DIST)/$(ARCHIVE)
PROGRAMS := head worker actorgen

.PHONY: dist install uninstall stage-programs stage-wheel stage-licences
.SILENT: dist install uninstall stage-programs stage-wheel stage-licences

dist: stage-programs stage-wheel stage-licences
	cp -R LICENSE README.md configs deploy docs "$(PACKED)"
	rm "$(PACKED)/deploy/dist.mk"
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

# The wheel is built from a copy, which gets the version and the licence.
stage-wheel: stage-programs
	mkdir "$(PACKED)/source"
	cp -R LICENSE python/pyproject.toml python/callboard python/callboard_actor.py "$(PACKED)/source"
	sed 's/^RELEASE = .*/RELEASE = "$(VERSION)"/' python/callboard/_version.py > "$(PACKED)/source/callboard/_version.py"
	python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$(PACKED)/python" "$(abspath $(PACKED))/source"
	rm -rf "$(PACKED)/source"

# The programs hold their dependencies, whose licences must go with them.
stage-licences: stage-programs
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u | \
	{ echo "go $$(go env GOROOT)"; cat; } | while read -r module dir; do \
		mkdir -p "$(PACKED)/licenses/$$module" && \
		find "$$dir/" -maxdepth 1 -type f \( -iname 'licen[sc]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec install -m 644 {} "$(PACKED)/licenses/$$module" \; || exit; \
	done

test-slow: $(TOOLS)/kubernetes/.installed $(VENV)/.installed

$(TOOLS)/kubernetes/.installed:
	@command -v micromamba >/dev/null || { echo "the Kubernetes test needs micromamba, to install its API server from conda-forge"; exit 1; }
	rm -rf $(TOOLS)/kubernetes
	micromamba create --yes --quiet --prefix $(TOOLS)/kubernetes --channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd
	touch $@
