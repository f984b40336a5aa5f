file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(wootz_tests ${sources})
target_link_libraries(wootz_tests PRIVATE wootz_parsers fmt::fmt doctest::doctest Threads::Threads)
target_compile_definitions(wootz_tests PRIVATE WOOTZ_FINDINGS="${PROJECT_SOURCE_DIR}/tests/fuzz/findings")
wootz_precompile(wootz_tests <doctest/doctest.h> <wootz/wootz.h>)
set_property(SOURCE main.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)

add_library(assume_bfloat16 MODULE EXCLUDE_FROM_ALL ../aarch64/assume_bfloat16.cpp)
target_link_libraries(assume_bfloat16 PRIVATE hwy::hwy)
