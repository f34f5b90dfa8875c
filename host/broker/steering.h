// The classic BPF program that picks a packet's socket in an SO_REUSEPORT group.
#pragma once

#include <span>

#include "common/endian.h"

namespace uroce::host {

// Sends the packets of the slot `slots[i]` to socket i, and all others to socket 0.
// Slot 0 marks a socket that is free.
void steer(int socket, std::span<const Le32> slots);

// Linux steers an IPv4 multicast packet that only one socket wants as if it were unicast, and so
// away from that socket. This makes `socket` want every group as well, and discard what it gets.
void exempt_multicast(int socket);

}  // namespace uroce::host
