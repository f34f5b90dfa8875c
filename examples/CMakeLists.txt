add_executable(urocedv_loopback urocedv_loopback.c)
target_link_libraries(urocedv_loopback PRIVATE uroce_plugin ibverbs)
set_target_properties(urocedv_loopback PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

# `ninja sparse` checks byte order in the C example, and so in the public headers.
add_custom_target(sparse
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sparse.sh ${CMAKE_CURRENT_SOURCE_DIR}/urocedv_loopback.c
  VERBATIM)
