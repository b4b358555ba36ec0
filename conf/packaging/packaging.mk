# make install      under DESTDIR and PREFIX; the config goes to SYSCONFDIR/lulld unless it exists
# make uninstall    removes all of that but the config
# make dist         build/lulld-VERSION.tar.gz
# make deb          build/lulld_VERSION-REVISION_ARCH.deb

PREFIX ?= /usr/local

# An install into a home folder, or by a user who cannot write to /etc, keeps to PREFIX.
IN_HOME := $(if $(HOME),$(filter $(HOME)/%,$(PREFIX)/))
PERSONAL := $(or $(IN_HOME),$(if $(DESTDIR),,$(shell [ -w /etc ] || echo yes)))
SYSCONFDIR ?= $(if $(PERSONAL),$(PREFIX))/etc
RUNDIR := $(if $(PERSONAL),$(PREFIX)/var)/run/lulld

BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
MODULEDIR ?= $(PREFIX)/lib/lulld
PKGCONFIGDIR ?= $(PREFIX)/share/pkgconfig
UNITDIR ?= $(PREFIX)/lib/systemd/system
MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/lulld
COMPLETIONDIR ?= $(PREFIX)/share/bash-completion/completions

PROGRAMS := lulld lullctl
UNITS := lulld.service lulld.socket
MAN5 := lulld.conf.5
MAN8 := lulld.8 lullctl.8
sources_in = $(wildcard $(1)/*.md $(1)/*.c $(1)/*.h $(1)/*.conf)
EXAMPLES := $(wildcard conf/examples/*) $(call sources_in,docs/examples)
TUTORIAL := $(call sources_in,docs/tutorial)
INSTALLED_CONFIG = $(DESTDIR)$(SYSCONFDIR)/lulld/lulld.conf

# The units and the man pages are written for the default places, so they can be read as they are.
RELOCATE = sed -e 's|/usr/local/bin/|@BINDIR@/|g; s|/usr/local/lib/lulld|@MODULEDIR@|g' \
	-e 's|/usr/local/share/doc/lulld|@DOCDIR@|g; s|/etc/lulld/|@SYSCONFDIR@/lulld/|g' \
	$(foreach name,BINDIR MODULEDIR DOCDIR SYSCONFDIR INCLUDEDIR VERSION, \
		-e 's|@$(name)@|$($(name))|g')

# $(call install_text,DIRECTORY,FILES) and $(call uninstall_from,DIRECTORY,NAMES)
install_text = set -e; for file in $(2); do $(RELOCATE) $$file | \
	install -D -m 644 /dev/stdin "$(DESTDIR)$(1)/$$(basename $$file .in)"; done
uninstall_from = rm -f $(foreach name,$(2),"$(DESTDIR)$(1)/$(name)")

.PHONY: install uninstall dist deb

install: all
	install -D -t "$(DESTDIR)$(BINDIR)" $(addprefix $(BUILD)/,$(PROGRAMS))
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" daemon/include/lull.h
	install -d "$(DESTDIR)$(MODULEDIR)"
	@$(call install_text,$(PKGCONFIGDIR),conf/packaging/lulld.pc.in)
	@$(call install_text,$(UNITDIR),$(addprefix systemd/,$(UNITS)))
	@$(call install_text,$(MANDIR)/man5,$(addprefix docs/man/,$(MAN5)))
	@$(call install_text,$(MANDIR)/man8,$(addprefix docs/man/,$(MAN8)))
	@$(call install_text,$(DOCDIR)/examples,$(EXAMPLES))
	@$(call install_text,$(DOCDIR)/tutorial,$(TUTORIAL))
	@$(call install_text,$(COMPLETIONDIR),$(addprefix conf/packaging/completions/,$(PROGRAMS)))
	umask 022 && mkdir -p "$(DESTDIR)$(SYSCONFDIR)/lulld/conf.d"
	@[ -e "$(INSTALLED_CONFIG)" ] || [ -L "$(INSTALLED_CONFIG)" ] || \
		$(RELOCATE) -e 's|/run/lulld/|$(RUNDIR)/|' conf/lulld.conf | \
		install -m 644 /dev/stdin "$(INSTALLED_CONFIG)"
ifneq ($(PERSONAL),)
	install -d "$(DESTDIR)$(RUNDIR)"
	@echo 'Run `lulld --config $(SYSCONFDIR)/lulld/lulld.conf`,' \
		'and then `lullctl -s $(RUNDIR)/control status`.'
endif

uninstall:
	$(call uninstall_from,$(BINDIR),$(PROGRAMS))
	$(call uninstall_from,$(INCLUDEDIR),lull.h)
	$(call uninstall_from,$(PKGCONFIGDIR),lulld.pc)
	$(call uninstall_from,$(UNITDIR),$(UNITS))
	$(call uninstall_from,$(MANDIR)/man5,$(MAN5))
	$(call uninstall_from,$(MANDIR)/man8,$(MAN8))
	$(call uninstall_from,$(DOCDIR)/examples,$(notdir $(EXAMPLES)))
	$(call uninstall_from,$(DOCDIR)/tutorial,$(notdir $(TUTORIAL)))
	$(call uninstall_from,$(COMPLETIONDIR),$(PROGRAMS))
	@for directory in "$(DESTDIR)$(DOCDIR)/examples" "$(DESTDIR)$(DOCDIR)/tutorial" \
		"$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(MODULEDIR)"; do \
		[ ! -d "$$directory" ] || rmdir --ignore-fail-on-non-empty "$$directory"; done

DIST := lulld-$(VERSION)
DIST_CONTENTS := $(wildcard Makefile README.md conf daemon docs systemd tests .ci .clang-format \
	.clang-tidy .flake8 .gitignore)

dist:
	@mkdir -p $(BUILD)
	tar --create --gzip --file $(BUILD)/$(DIST).tar.gz --transform 's|^|$(DIST)/|S' --sort=name \
		--owner=0 --group=0 --numeric-owner --exclude=__pycache__ --exclude='*.so' \
		--exclude=kv.dump $(DIST_CONTENTS)

DEB_REVISION ?= 1
DEB_MAINTAINER ?= lulld maintainers <root@localhost>
DEB_ARCH = $(shell dpkg --print-architecture)
DEB_BUILD = $(BUILD)/deb
DEB_ROOT = $(DEB_BUILD)/debian/lulld
DEB_FILE = $(BUILD)/lulld_$(VERSION)-$(DEB_REVISION)_$(DEB_ARCH).deb

# Compiled afresh, with Debian's hardening flags.
deb:
	@.ci/install-packages $(BUILD_PACKAGES) dpkg-dev
	rm -rf $(DEB_ROOT)
	eval "$$(DEB_BUILD_MAINT_OPTIONS=hardening=+all dpkg-buildflags --export=sh)" && \
		$(MAKE) --no-print-directory -s install BUILD=$(DEB_BUILD) DESTDIR=$(DEB_ROOT) \
		PREFIX=/usr SYSCONFDIR=/etc
	strip --remove-section=.comment $(DEB_ROOT)/usr/bin/*
	gzip -9n $(DEB_ROOT)/usr/share/man/man?/*
	install -D -t $(DEB_ROOT)/DEBIAN $(addprefix conf/packaging/debian/,postinst prerm postrm)
	echo /etc/lulld/lulld.conf >$(DEB_ROOT)/DEBIAN/conffiles
	sed 's|@MAINTAINER@|$(DEB_MAINTAINER)|' conf/packaging/debian/control.in \
		>$(DEB_BUILD)/debian/control
	printf 'lulld (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' \
		$(VERSION)-$(DEB_REVISION) $(VERSION) '$(DEB_MAINTAINER)' "$$(date -R)" \
		>$(DEB_BUILD)/debian/changelog
	gzip -9n <$(DEB_BUILD)/debian/changelog >$(DEB_ROOT)/usr/share/doc/lulld/changelog.Debian.gz
	install -m 644 -t $(DEB_ROOT)/usr/share/doc/lulld conf/packaging/debian/copyright
	install -D -m 644 conf/packaging/debian/lintian-overrides \
		$(DEB_ROOT)/usr/share/lintian/overrides/lulld
	cd $(DEB_ROOT) && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums
	cd $(DEB_BUILD) && dpkg-shlibdeps debian/lulld/usr/bin/* && dpkg-gencontrol -Pdebian/lulld
	chmod -R u=rwX,go=rX $(DEB_ROOT)
	dpkg-deb --root-owner-group --build $(DEB_ROOT) $(DEB_FILE)
