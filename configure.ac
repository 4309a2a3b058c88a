AC_INIT([dgemma], [0.2.0])
AC_CONFIG_SRCDIR([model/gemma/backend.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${AR_FLAGS=cr}" "${ARFLAGS=cr}"
AC_SUBST([ARFLAGS])
AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

# The one table of libraries, with their packages on Debian and Ubuntu, Fedora, Arch and openSUSE. To add one, add a
# row, put $(NAME_LIBS) in its program's LDADD, and name its Debian package in debian/control.
DG_LIBRARY([UV], [libuv >= 1.44], [uv.h], [libuv1-dev], [libuv-devel], [libuv], [libuv-devel])
DG_LIBRARY([MSGPACK], [msgpack-c | msgpack >= 3.1], [msgpack.h], [libmsgpack-dev], [msgpack-devel], [msgpack-c], [msgpack-c-devel])
DG_LIBRARY([VULKAN], [vulkan >= 1.2], [vulkan/vulkan.h], [libvulkan-dev], [vulkan-headers vulkan-loader-devel], [vulkan-headers vulkan-icd-loader], [vulkan-devel])
DG_LIBRARY([SYSTEMD], [libsystemd >= 237], [systemd/sd-bus.h], [libsystemd-dev], [systemd-devel], [systemd-libs], [systemd-devel])
DG_LIBRARY([JANSSON], [jansson >= 2.13], [jansson.h], [libjansson-dev], [jansson-devel], [jansson], [libjansson-devel])
DG_LIBRARY([UNISTRING], [-lunistring], [unistr.h], [libunistring-dev], [libunistring-devel], [libunistring], [libunistring-devel])
DG_LIBRARY([PCRE2], [libpcre2-8 >= 10.32], [pcre2posix.h], [libpcre2-dev], [pcre2-devel], [pcre2], [pcre2-devel])
DG_LIBRARY([EDIT], [libedit], [histedit.h], [libedit-dev], [libedit-devel], [libedit], [libedit-devel])
DG_LIBRARY([MD4C], [md4c], [md4c.h], [libmd4c-dev], [md4c-devel], [md4c], [md4c-devel])
DG_LIBRARY([CURL], [libcurl >= 7.66], [curl/curl.h], [libcurl4-openssl-dev], [libcurl-devel], [curl], [libcurl-devel])
DG_LIBRARY([NETTLE], [nettle >= 3.4], [nettle/sha2.h], [nettle-dev], [nettle-devel], [nettle], [libnettle-devel])
DG_LIBRARY([PNG], [libpng >= 1.6.32], [png.h], [libpng-dev], [libpng-devel], [libpng], [libpng16-devel])
DG_LIBRARY([JPEG], [libjpeg], [jconfig.h], [libjpeg-dev], [libjpeg-turbo-devel], [libjpeg-turbo], [libjpeg8-devel])
DG_LIBRARY([WEBP], [libwebp], [webp/decode.h], [libwebp-dev], [libwebp-devel], [libwebp], [libwebp-devel])
DG_LIBRARY([WEBP_DEMUX], [libwebpdemux], [webp/demux.h], [libwebp-dev], [libwebp-devel], [libwebp], [libwebp-devel])
DG_LIBRARY([SNDFILE], [sndfile >= 1.0.29], [sndfile.h], [libsndfile1-dev], [libsndfile-devel], [libsndfile], [libsndfile-devel])
DG_LIBRARY([MICROHTTPD], [libmicrohttpd >= 0.9.71], [microhttpd.h], [libmicrohttpd-dev], [libmicrohttpd-devel], [libmicrohttpd], [libmicrohttpd-devel])

PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

AM_CONDITIONAL([HOST_X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([HOST_AARCH64], [test "$host_cpu" = aarch64])

DG_SHADER_COMPILER
DG_INSTALL_FOLDERS
DG_MAN_PAGES

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_CONFIG_FILES([Makefile dgemma.pc:client/lib/dgemma.pc.in])
AC_OUTPUT
