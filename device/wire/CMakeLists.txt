add_library(uroce_wire_format STATIC codec.cpp icrc.cpp ip_headers.cpp socket.cpp)
target_link_libraries(uroce_wire_format PUBLIC uroce_common)

# ISA-L's CRC is three times as fast, but it serves only these processors.
if(CMAKE_SIZEOF_VOID_P EQUAL 8 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  pkg_check_modules(CRC REQUIRED IMPORTED_TARGET GLOBAL libisal)
  target_compile_definitions(uroce_wire_format PRIVATE UROCE_HAVE_ISAL)
else()
  pkg_check_modules(CRC REQUIRED IMPORTED_TARGET GLOBAL libdeflate)
endif()
target_link_libraries(uroce_wire_format PRIVATE PkgConfig::CRC)

add_library(uroce_wire STATIC held_ack.cpp inbox.cpp outbox.cpp page_lender.cpp wire_port.cpp)
target_link_libraries(uroce_wire PUBLIC uroce_capture uroce_transport)
uroce_build_as_one(uroce_wire)
