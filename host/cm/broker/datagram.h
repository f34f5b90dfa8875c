// A MAD in a RoCEv2 datagram: a UD send from QP1 to QP1.
#pragma once

#include <optional>
#include <span>

#include "device/core/counters.h"
#include "device/wire/codec.h"
#include "host/broker/service.h"
#include "host/cm/mad.h"

namespace uroce::cm {

class SealedMad {
 public:
  SealedMad(const Gid& source, const Gid& destination, const Mad& mad, Psn psn);
  std::span<const std::byte> bytes() const { return {bytes_, size_}; }

 private:
  std::byte bytes_[sizeof(Mad) + device::kMaxOverhead];
  size_t size_;
};

struct OpenedMad {
  Mad mad;
  uint16_t identification;  // of its IPv4 header
};

// Counts what it turns down.
std::optional<OpenedMad> open_mad(const host::Datagram& datagram, device::Counters& counters);

}  // namespace uroce::cm
