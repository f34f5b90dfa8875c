// An ACK that a process is holding back, kept where the broker can send it if the process dies.
#pragma once

#include "common/endian.h"
#include "common/gid.h"

namespace uroce::device {

struct PartingWord {
  Le32 length;  // of `datagram`; 0 if nothing is held
  Le32 ifindex;
  Gid source;
  Gid destination;
  uint8_t datagram[24];  // the UDP payload, with its ICRC
};
static_assert(sizeof(PartingWord) == 64);

}  // namespace uroce::device
