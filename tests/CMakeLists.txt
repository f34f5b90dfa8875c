include(${PROJECT_SOURCE_DIR}/buildlib/testing.cmake)

uroce_unit_test(host_settings_test unit/host_settings_test.cpp LINK uroce_host_client)
uroce_test_program(host_probe programs/host_probe.cpp LINK uroce_host_client)
uroce_fuzzer(broker_fuzzer fuzz/broker_fuzzer.cpp LINK uroce_broker)
uroce_unit_test(cm_test unit/cm.cpp unit/cm_simulation.cpp OPTIMIZED LINK uroce_cm_client uroce_cm_service)
uroce_fuzzer(cm_mads_fuzzer fuzz/cm_mads.cpp LINK uroce_cm_client uroce_cm_service)
uroce_fuzzer(cm_commands_fuzzer fuzz/cm_commands.cpp LINK uroce_cm_client uroce_cm_service)
