cmake_minimum_required(VERSION 3.25)
project(softmax LANGUAGES CXX)

if(NOT TARGET wootz::wootz)
  find_package(wootz REQUIRED)
endif()
add_executable(softmax softmax.cpp)
target_link_libraries(softmax PRIVATE wootz::wootz)
