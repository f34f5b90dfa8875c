add_library(uroce_shm STATIC connection.cpp consumer.cpp directory.cpp loans.cpp peer.cpp producer.cpp
  restartable.cpp shm_link.cpp shm_port.cpp)
target_link_libraries(uroce_shm PUBLIC uroce_transport)
uroce_build_as_one(uroce_shm)
