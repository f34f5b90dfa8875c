add_library(uroce_rig STATIC network.cpp paths.cpp rig.cpp)
target_link_libraries(uroce_rig PUBLIC uroce_shm)
target_compile_options(uroce_rig PRIVATE -O1)

uroce_unit_test(sim_test model_check.cpp model_post.cpp scenario.cpp session.cpp sim_test.cpp
  LINK uroce_rig)
# Most of a seed's time is spent here.
set_source_files_properties(model_check.cpp model_post.cpp scenario.cpp session.cpp
  PROPERTIES COMPILE_OPTIONS -O1)
