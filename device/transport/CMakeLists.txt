add_library(uroce_transport STATIC
  ../core/cq.cpp ../core/guarded.cpp ../core/keys.cpp ../core/receive_queue.cpp ../core/timers.cpp
  answers.cpp causes.cpp completer.cpp datagram.cpp execute.cpp fabric.cpp foresee.cpp qp.cpp requester.cpp
  responder.cpp retry.cpp)
target_link_libraries(uroce_transport PUBLIC uroce_wire_format)
uroce_build_as_one(uroce_transport)
