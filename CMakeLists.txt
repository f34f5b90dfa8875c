cmake_minimum_required(VERSION 3.22)
project(uroce VERSION 0.1.0 LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(UROCE_TESTS "Build the tests and benchmarks" OFF)
option(UROCE_WERROR "Treat warnings as errors" OFF)
option(UROCE_FUZZ "Build the libFuzzer targets; needs Clang" OFF)
set(UROCE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(buildlib/settings.cmake)

add_subdirectory(common)
add_subdirectory(device)
add_subdirectory(host)
add_subdirectory(tools)
add_subdirectory(providers/uroce)
add_subdirectory(examples)

if(UROCE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
