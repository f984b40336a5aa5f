# Each dependency comes from the system if it is there, else from a pinned conda-forge build that
# is unpacked into the build folder.

option(WOOTZ_MANYLINUX "Take no library from the system, and leave those that are linked to auditwheel" OFF)

set(WOOTZ_FETCHED "${CMAKE_BINARY_DIR}/dependencies")
list(APPEND CMAKE_PREFIX_PATH "${WOOTZ_FETCHED}")

macro(wootz_find_dependencies)
  find_package(hwy 1.4 CONFIG QUIET)
  find_package(fmt 11 CONFIG QUIET)
  find_path(WOOTZ_XXHASH_INCLUDE xxhash.h)
  find_library(WOOTZ_XXHASH_LIBRARY xxhash)
  find_path(WOOTZ_JSON_INCLUDE nlohmann/json.hpp)
  find_path(WOOTZ_ZIP_INCLUDE zip.h)
  find_library(WOOTZ_ZIP_LIBRARY zip)
  # It is loaded on first use, not linked.
  find_library(WOOTZ_OPENBLAS_LIBRARY libopenblas.so.0)
  find_path(WOOTZ_DLPACK_INCLUDE dlpack/dlpack.h)
  find_path(WOOTZ_CUDA_INCLUDE cublasLt.h VALIDATOR wootz_is_cuda_13
    HINTS ENV CUDA_HOME /usr/local/cuda "${WOOTZ_FETCHED}"
    PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)

  find_path(WOOTZ_CUFFT_INCLUDE cufft.h HINTS "${WOOTZ_CUDA_INCLUDE}" "${WOOTZ_FETCHED}"
    PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include)
  find_path(WOOTZ_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS "${WOOTZ_CUDA_INCLUDE}" "${WOOTZ_FETCHED}"
    PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include)
  find_path(WOOTZ_CUDNN_INCLUDE cudnn_graph.h HINTS "${WOOTZ_CUDA_INCLUDE}")

  set(missing "")
  if(WOOTZ_TESTS)
    find_package(doctest CONFIG QUIET)
    if(NOT doctest_FOUND)
      list(APPEND missing doctest)
    endif()
  endif()
  foreach(found_and_name IN ITEMS hwy_FOUND:highway fmt_FOUND:fmt WOOTZ_XXHASH_INCLUDE:xxhash
      WOOTZ_DLPACK_INCLUDE:dlpack WOOTZ_CUDA_INCLUDE:cuda-headers WOOTZ_CUFFT_INCLUDE:cufft-headers
      WOOTZ_CUDNN_INCLUDE:cudnn-headers WOOTZ_JSON_INCLUDE:json WOOTZ_ZIP_INCLUDE:libzip
      WOOTZ_NVTX_INCLUDE:nvtx-headers WOOTZ_OPENBLAS_LIBRARY:openblas)
    string(REPLACE ":" ";" pair ${found_and_name})
    list(POP_FRONT pair found)
    if(NOT ${found})
      list(APPEND missing ${pair})
    endif()
  endforeach()
endmacro()

function(wootz_is_cuda_13 result folder)
  if(EXISTS "${folder}/cuda.h")
    file(STRINGS "${folder}/cuda.h" version REGEX "define CUDA_VERSION 13")
  endif()
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

macro(wootz_fetch)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  message(STATUS "Fetching from conda-forge: ${ARGV}")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/fetch_dependencies.py" "${WOOTZ_FETCHED}" ${ARGV}
    ERROR_VARIABLE fetch_error RESULT_VARIABLE fetch_failed)
endmacro()

if(WOOTZ_MANYLINUX)
  wootz_fetch(highway fmt xxhash dlpack json libzip openblas)
  if(fetch_failed)
    message(FATAL_ERROR "The libraries of a manylinux wheel could not be fetched.\n${fetch_error}")
  endif()
endif()
wootz_find_dependencies()
if(missing)
  wootz_fetch(${missing})
  wootz_find_dependencies()
endif()
if(missing)
  message(FATAL_ERROR "Not found: ${missing}. Install them, or run `pip install py-rattler` so that "
    "the build can fetch them.\n${fetch_error}")
endif()
find_package(Threads REQUIRED)

# Only the files that call NVTX, cuFFT and cuDNN see their headers.
set_property(SOURCE src/cuda/range.cpp PROPERTY COMPILE_OPTIONS -idirafter ${WOOTZ_NVTX_INCLUDE})
set_property(SOURCE src/cuda/fft/cufft.cpp PROPERTY COMPILE_OPTIONS -idirafter ${WOOTZ_CUFFT_INCLUDE})
set_property(SOURCE src/cuda/conv/cudnn.cpp PROPERTY COMPILE_OPTIONS -idirafter ${WOOTZ_CUDNN_INCLUDE})
