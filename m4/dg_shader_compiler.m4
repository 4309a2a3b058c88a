# DG_SHADER_COMPILER
# Finds glslc. Defines HAVE_MATRIX_SHADERS, for C and automake, if it knows cooperative matrices.
AC_DEFUN([DG_SHADER_COMPILER], [
AC_ARG_VAR([GLSLC], [shaderc's GLSL compiler])
AC_PATH_PROG([GLSLC], [glslc])
AS_IF([test -z "$GLSLC"], [AC_MSG_ERROR([glslc not found: install shaderc, or set GLSLC])])

AC_MSG_CHECKING([whether $GLSLC knows cooperative matrices])
cat >conftest.comp <<EOF
#version 460
#extension GL_KHR_cooperative_matrix : require
void main() {}
EOF
AS_IF(["$GLSLC" --target-env=vulkan1.2 conftest.comp -o conftest.spv 2>&AS_MESSAGE_LOG_FD],
      [matrix_shaders=yes], [matrix_shaders=no])
AC_MSG_RESULT([$matrix_shaders])
AS_IF([test $matrix_shaders = yes],
      [AC_DEFINE([HAVE_MATRIX_SHADERS], [1], [Define if the matrix tier's shaders are built.])],
      [AC_MSG_WARN([this glslc is too old for the matrix tier, so tensor cores will stay unused.])
       AC_MSG_WARN([Set GLSLC to one from shaderc 2023.5 or later to get it.])])
AM_CONDITIONAL([HAVE_MATRIX_SHADERS], [test $matrix_shaders = yes])
])
