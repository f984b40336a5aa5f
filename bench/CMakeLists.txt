add_executable(wootz_bench overhead.cpp)
target_link_libraries(wootz_bench PRIVATE wootz)
