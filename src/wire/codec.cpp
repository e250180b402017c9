#include "wire/codec.hpp"

#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::wire {

void throw_malformed() { throw Error("the other side sent what is not peerlane's protocol"); }

void check_records(std::size_t count) {
  if (count <= max_records) return;
  throw Unsupported(fmt::format(
      "one message would describe more than the limit of {} views and subscripts; use fewer at a time",
      max_records));
}

void Writer::put_raw(const void* data, std::size_t size) {
  // Growing from nothing would allocate twice for the smallest message.
  constexpr std::size_t small_message = 64;
  if (bytes_.empty()) bytes_.reserve(small_message);
  bytes_.append(static_cast<const char*>(data), size);
}

void Reader::get(Shown shown) { shown.text = os::printable(take(count())); }

void Reader::get(os::Failure::Kind& kind) {
  using Kind = os::Failure::Kind;
  kind = static_cast<Kind>(take(sizeof kind)[0]);
  if (kind > Kind::unsupported) kind = Kind::other;
}

}  // namespace peerlane::wire
