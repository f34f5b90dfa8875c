add_library(uroce_common STATIC biased_lock.cpp error.cpp gid.cpp mapping.cpp thread_state.cpp unix_socket.cpp)
target_link_libraries(uroce_common PUBLIC fmt::fmt Threads::Threads)
