# One non-recursive build. Each folder lists its own sources and tests in its module.am.
ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(UV_CFLAGS) $(MSGPACK_CFLAGS) $(VULKAN_CFLAGS) \
	$(JANSSON_CFLAGS) $(EDIT_CFLAGS) $(CHECK_CFLAGS)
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
EXTRA_DIST = LICENSE

include tests/module.am
include proto/module.am
include model/module.am
include cpu/module.am
include gpu/module.am
include daemon/module.am
include client/module.am
include completions/module.am
include examples/module.am
include man/module.am
