# The fuzzer's entry points, which the tests replay.
add_library(wootz_parsers OBJECT ../fuzz/parsers.cpp)
target_include_directories(wootz_parsers PUBLIC ${PROJECT_SOURCE_DIR}/src ../fuzz)
target_link_libraries(wootz_parsers PUBLIC wootz fmt::fmt)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(wootz_tests ${sources})
target_link_libraries(wootz_tests PRIVATE wootz_parsers doctest::doctest Threads::Threads)
target_compile_definitions(wootz_tests PRIVATE WOOTZ_FINDINGS="${PROJECT_SOURCE_DIR}/tests/fuzz/findings")
wootz_precompile(wootz_tests <doctest/doctest.h> <wootz/wootz.h>)
set_property(SOURCE main.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# Optimizing the tests takes longer than running them.
target_compile_options(wootz_parsers PUBLIC -Og)
