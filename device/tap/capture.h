// A pcap file that many processes append to. Each records what it sends, and what it receives from
// other hosts, so that no packet is there twice.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "common/fd.h"
#include "device/wire/ip_headers.h"

namespace uroce::device {

class PcapEncoder;

class Capture {
 public:
  // Creates or empties the file, and writes its header.
  static void start_file(const std::string& path);

  // The file has been started. A descriptor must be open with O_RDWR and O_APPEND.
  explicit Capture(const std::string& path);
  explicit Capture(Fd file);
  ~Capture();

  // `datagram` is a UDP payload, ICRC included.
  void record(const Route& route, std::span<const std::byte> datagram, IpFields fields = {});

  // Every member of a multicast group gets the packet, and the first to claim the group records it.
  void record_received(const Route& route, std::span<const std::byte> datagram, IpFields fields);
  void leave(const Gid& group);

  void abandon() noexcept { file_.reset(); }

 private:
  bool repeats_multicast(const Route& route, std::span<const std::byte> datagram);
  bool lock(const Gid& group, short type);

  Fd file_;
  std::unique_ptr<PcapEncoder> encoder_;
  Gid last_group_;
  std::string last_multicast_;
};

}  // namespace uroce::device
