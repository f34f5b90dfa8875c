// libpcap, writing into memory so that its caller can append each record in one piece. It is loaded
// on first use: it brings many libraries, which a program that captures nothing should not pay for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <span>
#include <vector>

struct pcap_dumper;

namespace uroce::device {

class PcapEncoder {
 public:
  PcapEncoder();
  PcapEncoder(const PcapEncoder&) = delete;
  PcapEncoder& operator=(const PcapEncoder&) = delete;
  ~PcapEncoder();

  std::span<const std::byte> file_header() const { return file_header_; }

  // The record of an Ethernet frame of `length` bytes that begins with `frame`, stamped with the
  // present time. It lasts until the next call.
  std::span<const std::byte> record(std::span<const std::byte> frame, size_t length);

 private:
  std::span<const std::byte> take_output();

  std::array<std::byte, 8192> output_{};
  FILE* stream_ = nullptr;  // belongs to `dumper_`
  pcap_dumper* dumper_ = nullptr;
  std::vector<std::byte> file_header_;
};

}  // namespace uroce::device
