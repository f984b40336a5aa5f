add_executable(wootz_bench overhead.cpp)
target_link_libraries(wootz_bench PRIVATE wootz)

# The library's code is what is timed, and optimizing the table of calls would only slow the build.
add_executable(wootz_sweep sweep.cpp)
target_compile_options(wootz_sweep PRIVATE -Og)
target_link_libraries(wootz_sweep PRIVATE wootz)
