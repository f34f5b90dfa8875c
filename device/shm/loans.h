// Large payloads are lent, not copied into the ring: the frame names the producer's buffer, and the
// kernel copies it once. That is bound by the cost of finding pages, so the consumer, which is the
// *borrower*, offers the back half of each batch to the producer, the *lender*, and two cores work.
#pragma once

#include <array>

#include "common/mapping.h"
#include "device/core/link.h"
#include "device/shm/frame.h"
#include "device/shm/peer.h"

namespace uroce::device {

// Below this, the ring is faster.
constexpr uint32_t kShortestLoan = 24 << 10;
// A lone message has no others to share a system call with, and its two copies overlap.
constexpr uint32_t kShortestLoneLoan = 96 << 10;
constexpr uint32_t kLongestLoan = 4 << 20;

struct Loan {
  std::byte* memory = nullptr;  // null if the frame is no loan, or has been revoked
  uint32_t length = 0;
  Qpn source{};
  bool is_response = false;
};

class Lender {
 public:
  explicit Lender(Ring& ring) : ring_(ring) {}

  bool is_wanted() const { return ring_.takes_loans.load(__ATOMIC_RELAXED) != 0; }
  // Fills in the frame at `index`. False if the memory is gone.
  bool lend(uint32_t index, const Loan& loan);
  // The frames from `first` up to `end` have been consumed.
  void settle(uint32_t first, uint32_t end);
  bool has_loans() const { return count_ != 0; }

  // Copies the half that the borrower is offering, if it is. True if it was.
  bool help(Peer& peer);
  // Makes the chosen loans count as lost. True if there were any: then await the peer's copy.
  template <typename Choose>
  bool revoke(Choose chosen) {
    bool any = false;
    for (uint32_t i = 0; i < Ring::kFrames && count_ != 0; ++i) {
      if (loans_[i].memory == nullptr || !chosen(loans_[i])) continue;
      ring_.frame(i).data_offset().exchange(0);
      loans_[i] = {};
      --count_;
      any = true;
    }
    return any;
  }

 private:
  Ring& ring_;
  uint32_t count_ = 0;
  std::array<Loan, Ring::kFrames> loans_;
};

class Borrower {
 public:
  // `helper` shows the peer's copies into this process, and `socket` whether it is still there.
  Borrower(Ring& ring, Peer& peer, CopyRecord& helper, int socket);

  struct Piece {
    uint64_t source;
    std::byte* destination;
    uint32_t length;  // with its tail, which is in the frame and is not copied here
  };
  // Copies the loans of the frames from `first` on. False if any is revoked or cannot be read.
  bool fetch(uint32_t first, std::span<const Piece> pieces);
  // Room for a loan that has no one place to go.
  std::byte* scratch();

 private:
  enum class Part : uint8_t { kFront, kBack, kWhole };
  friend class Lender;
  static std::pair<uint32_t, uint32_t> bounds(Part part, uint32_t length, uint32_t front);

  bool pull(uint32_t first, std::span<const Piece> pieces, Part part);
  bool await_help(uint32_t first);

  Ring& ring_;
  Peer& peer_;
  CopyRecord& helper_;
  const int socket_;
  uint32_t front_ = 32;  // as in Share; it follows whichever end is the faster
  Mapping scratch_;
};

}  // namespace uroce::device
