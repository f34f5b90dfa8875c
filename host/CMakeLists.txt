pkg_check_modules(NETLINK REQUIRED IMPORTED_TARGET libnl-route-3.0)

add_library(uroce_host_client STATIC
  client/client.cpp client/connection.cpp client/quantities.cpp client/settings.cpp client/spawn.cpp
  protocol/body.cpp protocol/census.cpp protocol/message.cpp protocol/multicast_table.cpp
  protocol/topology.cpp protocol/xrc_domain.cpp)
target_link_libraries(uroce_host_client PUBLIC uroce_common)

# It is in every process, shells included, so it may need no library but libc.
add_library(uroce-preload MODULE
  preload/claims.c preload/descriptor_calls.c preload/path_calls.c preload/paths.c
  preload/shelter.c preload/signal_calls.c preload/wait_calls.c)
target_compile_definitions(uroce-preload PRIVATE _GNU_SOURCE)
target_compile_options(uroce-preload PRIVATE -fno-sanitize=all -funwind-tables)
# Its calls to itself must not go back through a sanitizer that stands in front of it.
target_link_options(uroce-preload PRIVATE -fno-sanitize=all -Wl,-z,now,-Bsymbolic-functions)
uroce_private(uroce-preload)

add_library(uroce-view MODULE view/view_root.cpp)
target_link_libraries(uroce-view PRIVATE uroce_host_client)
target_link_options(uroce-view PRIVATE -Wl,--exclude-libs,ALL)
uroce_private(uroce-view)

add_library(uroce_broker STATIC
  broker/broker.cpp broker/devices.cpp broker/event_loop.cpp broker/holds.cpp broker/network.cpp
  broker/session.cpp broker/socket_group.cpp broker/steering.cpp broker/sysfs.cpp broker/tenant.cpp
  broker/view.cpp broker/wires.cpp)
target_compile_definitions(uroce_broker PRIVATE UROCE_VERSION="${PROJECT_VERSION}")
target_link_libraries(uroce_broker PUBLIC uroce_host_client
                                   PRIVATE uroce_shm uroce_wire_format PkgConfig::NETLINK)

add_subdirectory(cm)

add_executable(uroce-broker broker/main.cpp)
target_link_libraries(uroce-broker PRIVATE uroce_cm_service uroce_broker)
uroce_private(uroce-broker)
