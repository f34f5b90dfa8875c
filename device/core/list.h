// A queue that never allocates: each member carries its own place, and leaves when it is destroyed.
#pragma once

namespace uroce::device {

template <typename T>
class List;

template <typename T>
class Place {
 public:
  explicit Place(T* owner) : owner_(owner) {}
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() { leave(); }

  bool is_queued() const { return next_ != this; }
  void leave() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  friend class List<T>;
  T* owner_;
  Place* previous_ = this;
  Place* next_ = this;
};

template <typename T>
class List {
 public:
  bool empty() const { return !ends_.is_queued(); }

  // Each does nothing if `place` is already in a list.
  void push_back(Place<T>& place) { insert(place, *ends_.previous_); }
  void push_front(Place<T>& place) { insert(place, ends_); }

  T& pop_front() {
    Place<T>& first = *ends_.next_;
    first.leave();
    return *first.owner_;
  }

  // Sends the first member to the back.
  void rotate() {
    if (empty()) return;
    Place<T>& first = *ends_.next_;
    first.leave();
    push_back(first);
  }

  // Removes and visits the present members. Those that rejoin wait for the next call.
  template <typename Visit>
  void drain(Visit visit) {
    if (empty()) return;
    Place<T> marker(nullptr);
    push_back(marker);
    while (ends_.next_ != &marker) visit(pop_front());
  }

 private:
  static void insert(Place<T>& place, Place<T>& after) {
    if (place.is_queued()) return;
    place.previous_ = &after;
    place.next_ = after.next_;
    after.next_->previous_ = &place;
    after.next_ = &place;
  }

  Place<T> ends_{nullptr};
};

}  // namespace uroce::device
