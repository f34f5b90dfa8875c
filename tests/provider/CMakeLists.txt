add_library(provider_rig OBJECT)
uroce_configure_test_target(provider_rig rig.cpp)
target_link_libraries(provider_rig PUBLIC uroce_plugin ibverbs)
uroce_test_program(provider_test objects_test.cpp process_test.cpp queues_test.cpp waiting_test.cpp
  LINK provider_rig GTest::gtest_main)
uroce_test_program(broken_program broken_program.cpp LINK provider_rig)
uroce_test_program(broken_pair broken_pair.cpp LINK provider_rig ibverbs)
uroce_test_program(burst_and_exit burst_and_exit.cpp LINK provider_rig ibverbs)
uroce_test_program(thread_stress thread_stress.cpp LINK provider_rig)

add_library(lost_op MODULE lost_op.c)
set_target_properties(lost_op PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

uroce_unit_test(address_space_test address_space_test.cpp
  ${PROJECT_SOURCE_DIR}/providers/uroce/address_space.cpp LINK uroce_common -Wl,--wrap=ioctl)
