pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

add_library(uroce_provider OBJECT
  abi.cpp address.cpp address_space.cpp cq.cpp direct.cpp dm.cpp domain.cpp driver.cpp event_wait.cpp
  events.cpp gid_query.cpp mr.cpp plugin.cpp poll.cpp post.cpp post_extended.cpp qp.cpp qp_state.cpp
  query.cpp ring.cpp send_watch.cpp srq.cpp verb.cpp warnings.cpp)
target_compile_definitions(uroce_provider PRIVATE UROCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(uroce_provider PUBLIC uroce_common PkgConfig::IBVERBS ${CMAKE_DL_LIBS})

# One file is both the plugin and the direct-verbs library, as mlx5's is. It runs a thread and is
# on libibverbs' list of drivers, so it is never unloaded.
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/liburoce.map)
add_library(uroce_plugin SHARED)
target_link_libraries(uroce_plugin PRIVATE uroce_provider uroce_device uroce_host_client)
target_link_options(uroce_plugin PRIVATE LINKER:-z,nodelete LINKER:--version-script=${version_script})
set_target_properties(uroce_plugin PROPERTIES
  OUTPUT_NAME uroce SOVERSION 1 VERSION 1.${PROJECT_VERSION} LINK_DEPENDS ${version_script})

# libibverbs puts its private ABI number in the name that it loads. That is the number of the
# release which last changed the ABI, so these cover rdma-core 34 to 80.
set(plugin_directory ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libibverbs)
file(MAKE_DIRECTORY ${plugin_directory})
file(CREATE_LINK ../liburoce.so.1 ${plugin_directory}/liburoce-rdmav34.so SYMBOLIC)
foreach(abi RANGE 57 80)
  file(CREATE_LINK ../liburoce.so.1 ${plugin_directory}/liburoce-rdmav${abi}.so SYMBOLIC)
endforeach()

install(TARGETS uroce_plugin)
install(DIRECTORY ${plugin_directory} DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/infiniband TYPE INCLUDE)
install(FILES uroce.driver DESTINATION ${CMAKE_INSTALL_SYSCONFDIR}/libibverbs.d)

# The paths are relative to the file, so that an installed tree can be moved.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(liburoce.pc.in liburoce.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/liburoce.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
