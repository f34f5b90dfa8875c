// The latest ACK. It is kept back so that a later one can replace it or, in a ping-pong, so that it
// can go through the kernel with the application's reply.
#pragma once

#include "common/clock.h"
#include "device/wire/outbox.h"
#include "device/wire/parting_word.h"

namespace uroce::device {

class HeldAck {
 public:
  HeldAck(PartingWord& parting_word, uint32_t ifindex)
      : parting_word_(parting_word), ifindex_(ifindex) {}

  bool held() const { return held_; }

  // False if there is no room for the ACK that it displaces.
  bool hold(const Route& route, Slot slot, const Packet& ack, Outbox& outbox);
  // Moves it to the outbox. False if there is no room.
  bool release(Outbox& outbox);
  // The outbox has been emptied.
  void on_sent();

  // The application is about to see what has arrived. True if the ACK should await its reply, which
  // is worth waiting for until `due`.
  bool await_reply(Nanos due);
  bool is_awaiting(Nanos now) const { return held_ && bequeathed_ && now < reply_due_; }
  // What the application did next.
  void on_reply();
  void on_no_reply();

 private:
  void bequeath();

  PartingWord& parting_word_;
  uint32_t ifindex_;
  bool held_ = false;
  bool bequeathed_ = false;
  Route route_;
  Slot slot_{};
  Packet ack_;
  Nanos reply_due_ = 0;          // 0 if none is expected
  uint32_t prompt_replies_ = 0;  // in a row
};

}  // namespace uroce::device
