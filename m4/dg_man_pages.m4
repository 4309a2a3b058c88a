# Finds lowdown. Without it, the man pages are installed only if the sources carry them.
AC_DEFUN([DG_MAN_PAGES], [
AC_ARG_VAR([LOWDOWN], [the converter that makes the man pages])
AC_PATH_PROG([LOWDOWN], [lowdown])
have_man_pages=yes
AS_IF([test -z "$LOWDOWN" && test ! -f "$srcdir/man/dgemma.1"], [
    have_man_pages=no
    AC_MSG_WARN([without lowdown no man pages are built, and 'make dist' fails; docs/ has the same text])])
AM_CONDITIONAL([HAVE_LOWDOWN], [test -n "$LOWDOWN"])
AM_CONDITIONAL([HAVE_MAN_PAGES], [test "$have_man_pages" = yes])
])
