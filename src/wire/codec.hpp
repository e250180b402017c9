#pragma once

// Values as bytes: integers are little-endian at their own width, a string or a vector has a 32-bit count in
// front, an optional has a flag, and a struct is the members that its `fields()` lists.
//
// What is decoded comes from a peer. So each enum is one that this version knows, text that is marked `Shown`
// is printable, and the lists of one message have a limit.

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "layout/segments.hpp"
#include "os/failure.hpp"
#include "os/socket.hpp"
#include "route/rails.hpp"
#include "route/route.hpp"
#include "route/sm_limit.hpp"

namespace peerlane::wire {

static_assert(std::endian::native == std::endian::little);

/// The items in all the lists of one message, other than numbers and pieces. They take several times as much
/// memory as they take bytes of a frame.
constexpr std::size_t max_records = 1 << 22;

/// Marks text that is for people to read, and may end up in an error, a route or the log.
struct Shown {
  std::string& text;
};

/// `std::tie`, for fields of which some are marked.
template <class... Fields>
std::tuple<Fields...> tie_marked(Fields&&... fields) {
  return {std::forward<Fields>(fields)...};
}

// Every enum that travels has one of these, and what lies beyond is malformed.
constexpr Lane last_of(Lane) { return route::all_lanes.back(); }
constexpr route::Direction last_of(route::Direction) { return route::Direction::put; }
constexpr layout::Step::Kind last_of(layout::Step::Kind) { return layout::Step::Kind::pieces; }

inline auto fields(os::Failure& v) { return tie_marked(v.kind, Shown{v.message}); }
inline auto fields(os::Endpoint& v) { return std::tie(v.host, v.port); }
inline auto fields(os::IpAddress& v) { return std::tie(v.bytes); }
inline auto fields(os::Place& v) { return tie_marked(v.numa_node, Shown{v.pci_path}); }
inline auto fields(route::Nic& v) {
  return tie_marked(Shown{v.name}, v.place, v.mbit_per_s, v.addresses, v.is_infiniband);
}
inline auto fields(route::LaneSet& v) { return std::tie(v.bits); }
inline auto fields(route::SmLimit& v) { return std::tie(v.most); }
inline auto fields(layout::Step& v) { return std::tie(v.kind, v.arguments); }
inline auto fields(layout::Segments& v) { return std::tie(v.addresses, v.sizes); }
auto fields(auto& v) -> decltype(v.fields()) { return v.fields(); }

/// Travels as it lies in memory, and any bytes are one.
template <class T>
concept Plain = (std::is_integral_v<T> && !std::is_same_v<T, bool>) || std::is_same_v<T, layout::Piece>;

/// Throws `Error`.
[[noreturn]] void throw_malformed();

/// Throws `Unsupported` beyond `max_records`.
void check_records(std::size_t count);

class Writer {
 public:
  std::string take() { return std::move(bytes_); }

  void put(bool value) { put(static_cast<std::uint8_t>(value)); }
  void put(const std::string& text) { put_all(text); }
  void put(Shown shown) { put_all(shown.text); }
  template <class T>
  void put(const std::vector<T>& values) {
    put_all(values);
  }
  template <std::size_t Size>
  void put(const std::array<std::uint8_t, Size>& bytes) {
    put_raw(bytes.data(), Size);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const T& value) {
    if constexpr (Plain<T> || std::is_enum_v<T>) {
      put_raw(&value, sizeof value);
    } else {
      std::apply([this](const auto&... member) { (this->put(member), ...); }, fields(const_cast<T&>(value)));
    }
  }

 private:
  void put_raw(const void* data, std::size_t size);

  template <class Values>
  void put_all(const Values& values) {
    put(static_cast<std::uint32_t>(values.size()));
    if constexpr (Plain<typename Values::value_type>) {
      put_raw(values.data(), values.size() * sizeof values[0]);
    } else {
      check_records(records_ += values.size());
      for (const auto& value : values) put(value);
    }
  }

  std::string bytes_;
  std::size_t records_ = 0;
};

/// Throws if the bytes run out. Bytes left over are ignored, so that a later version may append fields.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  void get(bool& value) { value = take(1)[0] != 0; }
  void get(std::string& text) { text = take(count()); }
  void get(Shown shown);
  /// A later version's kind of failure is just a failure.
  void get(os::Failure::Kind& kind);
  template <class T>
  void get(std::vector<T>& values) {
    const std::size_t size = count();
    if constexpr (Plain<T>) {
      const std::string_view bytes = take(size * sizeof(T));
      values.resize(size);
      if (size != 0) std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    } else {
      check_records(records_ += size);
      while (values.size() < size) get(values.emplace_back());
    }
  }
  template <std::size_t Size>
  void get(std::array<std::uint8_t, Size>& bytes) {
    std::memcpy(bytes.data(), take(Size).data(), Size);
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (take(1)[0] != 0) get(*(value = T{}));
  }
  template <class T>
  void get(T& value) {
    if constexpr (Plain<T> || std::is_enum_v<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
      if constexpr (std::is_enum_v<T>) {
        if (value > last_of(value)) throw_malformed();
      }
    } else {
      std::apply([this](auto&&... member) { (this->get(member), ...); }, fields(value));
    }
  }

 private:
  std::string_view take(std::size_t size) {
    if (size > rest_.size()) throw_malformed();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::size_t count() {
    std::uint32_t value = 0;
    get(value);
    return value;
  }

  std::string_view rest_;
  std::size_t records_ = 0;
};

template <class... Values>
std::string encode(const Values&... values) {
  Writer writer;
  (writer.put(values), ...);
  return writer.take();
}

template <class T>
T decode(std::string_view bytes) {
  T value{};
  Reader(bytes).get(value);
  return value;
}

}  // namespace peerlane::wire
