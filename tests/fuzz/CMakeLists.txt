# The fuzzer's entry points, which the tests replay. Optimizing either takes longer than running it.
add_library(wootz_parsers OBJECT parsers.cpp)
target_include_directories(wootz_parsers PUBLIC ${PROJECT_SOURCE_DIR}/src .)
target_link_libraries(wootz_parsers PUBLIC wootz)
target_compile_options(wootz_parsers PUBLIC -Og)

add_executable(wootz_fuzz EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(wootz_fuzz PRIVATE wootz_parsers)
target_link_options(wootz_fuzz PRIVATE -fsanitize=fuzzer)

if(WOOTZ_SANITIZE MATCHES address)
  # The back ends' loops would only slow the search down, so their coverage is not counted.
  get_target_property(guides wootz SOURCES)
  list(FILTER guides INCLUDE REGEX "/src/(core|io|kernel|ops|plan)/")
  set_property(SOURCE ${guides} TARGET_DIRECTORY wootz APPEND PROPERTY COMPILE_OPTIONS
    -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
endif()
