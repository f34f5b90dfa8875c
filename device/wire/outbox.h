// Packets on their way to the socket, gathered so that the kernel handles many as one.
#pragma once

#include <array>

#include "common/mapping.h"
#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/wire/codec.h"
#include "device/wire/page_lender.h"
#include "device/wire/socket.h"

namespace uroce::device {

class Capture;

class Outbox {
 public:
  Outbox(int socket, Counters& counters, Capture* capture);

  // Takes one packet for the lane in `slot`, and may send earlier ones to make room.
  // `window` is the one that it is charged to, if any.
  Sent add(const Route& route, Slot slot, const Packet& packet, Buffers& payload,
           const std::shared_ptr<const Window>& window);

  // Sends as much as the socket takes. False if some is left.
  bool send();

  void abandon() noexcept { lender_.abandon(); }

  bool empty() const { return count_ == 0; }
  // Whether a further packet like the last could share its way through the kernel.
  bool invites_company() const { return count_ == 1 && batches_[0].takes(batches_[0].segment); }

 private:
  static constexpr uint32_t kMaxSegments = 64;  // the limit of older kernels
  static constexpr uint32_t kMaxBatchSize = 0xffff - 48;
  static constexpr uint32_t kMaxBatches = 32;
  static constexpr uint32_t kCapacity = 2 * kMaxBatchSize;

  // One segmented send. The receiving host steers it by its first packet, so it has one slot.
  struct Batch {
    Route route;
    Slot slot;
    uint32_t offset;
    uint32_t size;
    uint32_t segment;  // the size of every packet but the last, which may be shorter
    uint32_t packets;
    std::shared_ptr<const Window> window;  // if every packet is charged to it
    uint16_t sealed = 0;  // packets that have their ICRC, as a full socket brings more tries

    bool is_bulk() const { return window && size >= kMaxBatchSize / 2; }
    bool takes(uint32_t more) const {
      return more <= segment && size == packets * segment && packets < kMaxSegments &&
             size + more <= kMaxBatchSize;
    }
  };

  Batch* batch_for(const Route& route, Slot slot, uint32_t size);
  std::span<std::byte> bytes_of(const Batch& batch) const;
  std::span<std::byte> packet_of(const Batch& batch, uint32_t index) const;
  void seal(Batch& batch);
  int submit();
  void on_sent(const Batch& batch);
  void on_refused(const Batch& batch, int error);
  void send_singly(const Batch& batch);

  int socket_;
  Counters& counters_;
  Capture* capture_;
  Mapping staging_ = Mapping::anonymous(kCapacity);
  uint32_t used_ = 0;
  uint32_t count_ = 0;
  uint32_t done_ = 0;  // how many batches have gone, while the socket is full
  bool segmentation_ = kSegmentation;
  Icrc icrc_;
  Marker marker_;
  PageLender lender_;
  std::array<Batch, kMaxBatches> batches_{};
};

}  // namespace uroce::device
