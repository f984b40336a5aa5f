# The back ends' loops would only slow the search down, so their coverage is not counted.
get_target_property(guides wootz SOURCES)
list(FILTER guides INCLUDE REGEX "/src/(core|io|kernel|ops|plan)/")
set_property(SOURCE ${guides} TARGET_DIRECTORY wootz APPEND PROPERTY COMPILE_OPTIONS
  -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)

add_executable(wootz_fuzz main.cpp)
target_link_libraries(wootz_fuzz PRIVATE wootz_parsers)
target_link_options(wootz_fuzz PRIVATE -fsanitize=fuzzer)
