# One-line rules for the programs that tests need. All of them land in tests/bin of the build tree.
find_package(GTest REQUIRED)

# Each rule takes: NAME SOURCE... [LINK LIBRARY...] [OPTIMIZED]
# Test code is not optimised unless it asks to be: it compiles three times as fast.
function(uroce_configure_test_target name)
  cmake_parse_arguments(ARG OPTIMIZED "" LINK ${ARGN})
  target_sources(${name} PRIVATE ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  if(NOT ARG_OPTIMIZED)
    target_compile_options(${name} PRIVATE -O0)
  endif()
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin BUILD_RPATH_USE_ORIGIN ON)
endfunction()

# A program for the system tests, which find it on their PATH.
function(uroce_test_program name)
  add_executable(${name})
  uroce_configure_test_target(${name} ${ARGN})
endfunction()

# A GoogleTest program that ctest runs.
add_custom_target(unit_tests)
function(uroce_unit_test name)
  uroce_test_program(${name} ${ARGN})
  add_dependencies(unit_tests ${name})
  target_link_libraries(${name} PRIVATE GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

# A libFuzzer target, which tests/fuzz/run runs. Without UROCE_FUZZ only the linter sees it.
add_custom_target(fuzzers)
function(uroce_fuzzer name)
  if(NOT UROCE_FUZZ)
    add_library(${name} OBJECT EXCLUDE_FROM_ALL)
    uroce_configure_test_target(${name} ${ARGN})
    return()
  endif()
  uroce_test_program(${name} OPTIMIZED ${ARGN})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endfunction()
