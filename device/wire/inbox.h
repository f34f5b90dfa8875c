// Datagrams from the socket, split into packets, checked and delivered.
#pragma once

#include <array>

#include "common/mapping.h"
#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/wire/icrc.h"
#include "device/wire/socket.h"

namespace uroce::device {

class Capture;

class Inbox {
 public:
  Inbox(int socket, uint8_t port, Counters& counters, Capture* capture);

  // Delivers what is left of the last batch, or else a new one. True if any packet was taken.
  bool receive(Sink& sink);
  bool empty() const { return next_ == count_; }

 private:
  static constexpr uint32_t kMaxDepth = 16;
  static constexpr uint32_t kBufferSize = 64 << 10;

  bool fill();
  void open_message();
  bool deliver_message(Sink& sink);
  bool deliver_packet(std::span<const std::byte> datagram, Sink& sink);

  int socket_;
  uint8_t port_;
  Counters& counters_;
  Capture* capture_;
  Mapping buffers_ = Mapping::anonymous(size_t{kMaxDepth} * kBufferSize);
  uint32_t depth_ = 1;  // how many messages to ask for
  uint32_t count_ = 0;
  uint32_t next_ = 0;

  // Of the message at `next_`.
  Postmark postmark_;
  std::span<const std::byte> rest_;
  bool offered_ = false;  // its front packet has been counted, and was told to wait
  uint16_t identification_ = 0;
  Icrc icrc_;

  std::array<mmsghdr, kMaxDepth> messages_{};
  std::array<Envelope, kMaxDepth> envelopes_{};
};

}  // namespace uroce::device
