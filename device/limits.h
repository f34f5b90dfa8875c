// What the device advertises and enforces.
#pragma once

#include <cstdint>

namespace uroce::device {

// The vendor ID has its locally administered and group bits set, so it is no one's OUI.
constexpr uint32_t kVendorId = 0x77726f;
constexpr uint32_t kVendorPartId = 0x4791;

constexpr uint32_t kMaxQp = 16000;  // QPs and XRC SRQs together, in one process
constexpr uint32_t kMaxQpWr = 32768;
constexpr uint32_t kMaxSge = 32;
constexpr uint32_t kMaxInline = 1024;
constexpr uint32_t kMaxCq = 65536;
constexpr uint32_t kMaxCqe = 1U << 22;
constexpr uint32_t kMaxSrq = 16000;
constexpr uint32_t kMaxSrqWr = 32768;
constexpr uint32_t kMaxKeys = 1U << 18;  // MRs and MWs together
constexpr uint32_t kMaxPd = 65536;
constexpr uint32_t kMaxAh = 65536;
constexpr uint32_t kMaxRdAtomic = 16;
constexpr uint32_t kMaxMessage = 1U << 31;
constexpr uint32_t kMaxMtu = 4096;
constexpr uint32_t kMaxMulticastGroups = 256;
constexpr uint32_t kMaxMulticastQps = 64;  // in one group

}  // namespace uroce::device
