# libwootz: all of src/, with the device templates embedded as text.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB device_headers CONFIGURE_DEPENDS src/cuda/kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_headers})
set(embedded "")
foreach(header IN LISTS device_headers)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND embedded "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_headers.cpp @ONLY CONTENT [[
#include "cuda/compiler.h"
std::span<const wootz::cuda::Header> wootz::cuda::embedded_headers() {
  static constexpr Header kHeaders[] = {@embedded@};
  return kHeaders;
}
]])

add_library(wootz SHARED ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
add_library(wootz::wootz ALIAS wootz)
target_compile_features(wootz PUBLIC cxx_std_20)
target_include_directories(wootz
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_include_directories(wootz SYSTEM PRIVATE ${WOOTZ_XXHASH_INCLUDE} ${WOOTZ_CUDA_INCLUDE}
  ${WOOTZ_JSON_INCLUDE} ${WOOTZ_ZIP_INCLUDE})
target_link_libraries(wootz PRIVATE hwy::hwy hwy::hwy_contrib fmt::fmt ${WOOTZ_XXHASH_LIBRARY} ${WOOTZ_ZIP_LIBRARY}
  Threads::Threads ${CMAKE_DL_LIBS})
# A contracted multiply and add would make fused results differ from unfused ones.
target_compile_options(wootz PRIVATE -ffp-contract=off -fno-semantic-interposition)
target_link_options(wootz PRIVATE LINKER:-Bsymbolic-functions)
# A sanitizer's own functions come from the executable.
if(NOT WOOTZ_SANITIZE)
  target_link_options(wootz PRIVATE LINKER:--no-undefined)
endif()
wootz_precompile(wootz <fmt/format.h> <fmt/ranges.h>)

# Highway builds AVX-512, AVX2 or NEON, and the baseline. The bfloat16 forms matter only to
# microkernels, and to the file that lists the targets. The machine keeps vectors in arrays, which SVE's
# cannot be. HWY_NEON adds only AES to Arm's baseline.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(unused_targets "HWY_NEON|HWY_ALL_SVE")
else()
  set(unused_targets "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX10_2|HWY_ALL_SVE")
endif()
file(GLOB_RECURSE cpu_sources src/cpu/*.cpp)
if(WOOTZ_SANITIZE MATCHES address)
  # Unrolled kernels take minutes to compile with inline checks, or with checks of pointers beyond ASan's.
  set_property(SOURCE ${cpu_sources} PROPERTY COMPILE_OPTIONS -fsanitize-address-outline-instrumentation
    -fno-sanitize=null,alignment,pointer-overflow,object-size,vptr)
  string(APPEND unused_targets "|HWY_AVX3_SPR")
endif()
file(GLOB_RECURSE bfloat16_sources src/cpu/*microkernels.cpp)
list(APPEND bfloat16_sources src/cpu/backend.cpp)
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(${unused_targets}|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_NEON_BF16)")
set_source_files_properties(${bfloat16_sources} PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(${unused_targets})")
