add_library(uroce_device STATIC addresses.cpp commands.cpp data_path.cpp engine.cpp lane.cpp
  lane_progress.cpp multicast.cpp progress.cpp xrc.cpp)
target_link_libraries(uroce_device PUBLIC uroce_shm uroce_wire)
uroce_build_as_one(uroce_device)
