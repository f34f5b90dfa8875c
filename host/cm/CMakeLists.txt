add_library(uroce_cm_protocol STATIC mad.cpp protocol.cpp)
target_link_libraries(uroce_cm_protocol PUBLIC uroce_common)

add_library(uroce_cm_service STATIC
  broker/datagram.cpp broker/manager.cpp broker/manager_receive.cpp broker/manager_table.cpp
  broker/port_space.cpp broker/resolver.cpp broker/service.cpp broker/switchboard.cpp)
target_link_libraries(uroce_cm_service PUBLIC uroce_cm_protocol uroce_wire_format
                                       PRIVATE uroce_broker uroce_capture)

add_library(uroce_cm_client STATIC
  client/addressing.cpp client/client.cpp client/connecting.cpp client/dispatch.cpp
  client/endpoint.cpp client/events.cpp client/handshake.cpp client/queries.cpp)
target_link_libraries(uroce_cm_client PUBLIC uroce_cm_protocol)

add_library(uroce-cm MODULE client/descriptor.cpp client/entry.cpp client/session.cpp)
target_link_libraries(uroce-cm PRIVATE uroce_cm_client uroce_host_client)
target_link_options(uroce-cm PRIVATE -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
uroce_private(uroce-cm)
