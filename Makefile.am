# One non-recursive build. Each folder lists its own sources and tests in its module.am.
ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(LIBRARY_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(WARNING_CFLAGS)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_LIBRARIES =
check_LIBRARIES =
include_HEADERS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy .containerignore .editorconfig CONTRIBUTING.md Containerfile \
	debian docs pyproject.toml m4/matrix-probe.comp quickstart scripts

dist_doc_DATA = CHANGELOG.md LICENSE
dist_pkgdata_DATA = model/demo.gguf
EXTRA_DIST += model/demo-scores.json

include tests/module.am
include base/module.am
include proto/module.am
include model/module.am
include cpu/module.am
include gpu/module.am
include gpu/shaders/prebuilt.am
include tests/nn/module.am
include tests/picture/module.am
include tests/vision/module.am
include tests/speech/module.am
include daemon/module.am
include tests/faults/module.am
include client/module.am
include client/image/module.am
include client/speak/module.am
include client/lsp/module.am
include client/http/module.am
include tests/fuzz/module.am
include client/nvim/module.am
include client/vscode/module.am
include systemd/module.am
include completions/module.am
include examples/module.am
include man/module.am

dist-hook: dist-spirv
	chmod -R u+w '$(distdir)'
	find '$(distdir)' \( -name __pycache__ -o -name '.*_cache' -o -name '*~' \) -prune -exec rm -rf {} +

# The package is built from the tarball, whose SPIR-V gives it the matrix tier whatever glslc there is.
deb: dist
	rm -rf deb && mkdir deb && tar -C deb -xf $(distdir).tar.gz
	cd deb/$(distdir) && env -u MAKEFLAGS -u MAKELEVEL DEB_BUILD_OPTIONS="nocheck $$DEB_BUILD_OPTIONS" \
		dpkg-buildpackage --build=binary --no-sign
	mv deb/*.deb . && rm -rf deb
.PHONY: deb
