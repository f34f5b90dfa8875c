# Cases with two ends, like those of ../verbs, in which a process dies or misbehaves.
pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
uroce_test_program(fault_tests
  death.cpp descriptors.cpp mapped.cpp memory.cpp process.cpp revocation.cpp starvation.cpp
  support.cpp
  LINK verbs_main GTest::gtest PkgConfig::IBVERBS uroce_plugin)
target_compile_options(fault_tests PRIVATE -Wno-dangling-else)
# Its allocators must stand in front of the provider's.
set_target_properties(fault_tests PROPERTIES
  ENABLE_EXPORTS ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
