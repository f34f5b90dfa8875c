# libpcap is loaded at run time, so only its header is needed here.
add_library(uroce_capture STATIC capture.cpp pcap_encoder.cpp)
target_link_libraries(uroce_capture PUBLIC uroce_wire_format PRIVATE ${CMAKE_DL_LIBS})

target_sources(uroce_wire PRIVATE tap.cpp)
