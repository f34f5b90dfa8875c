# These programs know only the stock libibverbs, so they run on any driver.
pkg_check_modules(STOCK_VERBS REQUIRED IMPORTED_TARGET libibverbs)

add_library(verbs_support STATIC)
uroce_configure_test_target(verbs_support
  support/buffer.cpp support/channel.cpp support/check.cpp support/end.cpp support/queues.cpp
  support/work.cpp
  LINK PkgConfig::STOCK_VERBS)

uroce_test_program(verbs_puppet puppet.cpp LINK verbs_support PkgConfig::STOCK_VERBS)

add_library(verbs_main STATIC)
uroce_configure_test_target(verbs_main support/main.cpp support/session.cpp
  LINK verbs_support GTest::gtest)

uroce_test_program(verbs_tests
  atomic.cpp busy.cpp completion.cpp immediate.cpp in_flight.cpp posting.cpp protection.cpp
  region.cpp retry.cpp srq.cpp states.cpp stream.cpp transfer.cpp unreliable.cpp window.cpp xrc.cpp
  LINK verbs_main GTest::gtest PkgConfig::STOCK_VERBS)
# GoogleTest's macros hide an `if` of their own.
target_compile_options(verbs_tests PRIVATE -Wno-dangling-else)

# One translation unit each: headers are most of the time to compile and lint a file.
set_target_properties(verbs_support verbs_main verbs_tests
  PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
