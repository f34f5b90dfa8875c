include(${PROJECT_SOURCE_DIR}/buildlib/testing.cmake)

