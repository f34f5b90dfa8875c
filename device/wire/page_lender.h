// Sends a large batch from pages that it lends to the kernel, through a pipe. The kernel then
// allocates, clears and copies nothing, and that is most of a plain send's cost. The pages stay in
// use until the packets have arrived, so only packets that will be acknowledged can go this way.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "common/fd.h"
#include "common/mapping.h"
#include "device/core/window.h"
#include "device/wire/socket.h"

namespace uroce::device {

class PageLender {
 public:
  static constexpr uint32_t kLoanSize = 64 << 10;

  // As Envelope::outgoing and a send. Every packet is charged to `window`. False if the caller must
  // send the bytes itself.
  bool send(int socket, const Route& route, std::span<const std::byte> bytes, uint16_t segment,
            const std::shared_ptr<const Window>& window);

  void abandon() noexcept {
    pipe_reader_.reset();
    pipe_writer_.reset();
  }

 private:
  // One huge page has one count of references, where small ones have sixteen for each loan.
  static constexpr size_t kHugePage = 2 << 20;
  static constexpr uint32_t kLoans = kHugePage / kLoanSize;  // twice the largest window

  struct Loan {
    std::shared_ptr<const Window> window;
    uint64_t setbacks = 0;
    uint64_t due = 0;  // the count of delivered bytes by which its packets have surely arrived
  };

  bool open();
  void settle();
  bool reclaim(const Loan& loan);

  Fd pipe_reader_;
  Fd pipe_writer_;
  Mapping mapping_;
  std::byte* pages_ = nullptr;
  bool broken_ = false;
  uint32_t next_ = 0;
  std::array<Loan, kLoans> loans_;
};

}  // namespace uroce::device
