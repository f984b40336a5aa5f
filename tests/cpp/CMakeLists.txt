file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(wootz_tests ${sources})
target_include_directories(wootz_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wootz_tests PRIVATE wootz doctest::doctest Threads::Threads)
