# Clang, for AArch64, with what fetch.py has unpacked into CMAKE_SYSROOT.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_PREFIX_PATH ${CMAKE_SYSROOT}/opt)
set(CMAKE_LIBRARY_PATH ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/openblas-pthread)
# Highway needs the newer libgcc that lies beside it.
set(CMAKE_EXE_LINKER_FLAGS_INIT ${CMAKE_SYSROOT}/opt/lib/libgcc_s.so.1)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
