# DG_FOLDER_OPTION(NAME, WHAT, DEFAULT)
AC_DEFUN([DG_FOLDER_OPTION], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1=DIR], [where $2 go @<:@$3@:>@])], [], [with_$1=yes])
AS_CASE([$with_$1],
        [yes], [with_$1='$3'],
        [no], [AC_MSG_ERROR([--with-$1 takes a folder])])
AC_SUBST([$1], [$with_$1])
])

# DG_INSTALL_FOLDERS
# systemd's folders, which follow the prefix. It finds user units in share/ under /usr, /usr/local and ~/.local.
# Also DG_DATA_FROM_BIN, the way from the installed programs to their data.
AC_DEFUN([DG_INSTALL_FOLDERS], [
DG_FOLDER_OPTION([systemdsystemunitdir], [system units], [${prefix}/lib/systemd/system])
DG_FOLDER_OPTION([systemduserunitdir], [user units], [${datadir}/systemd/user])
DG_FOLDER_OPTION([sysusersdir], [sysusers.d files], [${prefix}/lib/sysusers.d])

data_from_bin=$(
    test "$prefix" != NONE || prefix=$ac_default_prefix
    test "$exec_prefix" != NONE || exec_prefix=$prefix
    eval "datarootdir=\"$datarootdir\""
    eval "realpath -m --relative-to=\"$bindir\" \"$datadir/$PACKAGE\"" 2>/dev/null || echo "../share/$PACKAGE"
)
AC_DEFINE_UNQUOTED([DG_DATA_FROM_BIN], ["$data_from_bin"], [The data folder, from the programs' folder.])
])
