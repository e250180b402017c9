#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

#include "peerlane/options.hpp"

namespace peerlane::test {

inline auto fields(Options& o) {
  return std::tie(o.listen, o.lanes, o.strict, o.peer_timeout, o.threads, o.advertise, o.encrypt, o.nics,
                  o.gid_index);
}

/// Values on their way between two processes of this program: plain data, strings, vectors and optionals,
/// and structs for which `fields` ties the members.
class Message {
 public:
  std::string& bytes() { return bytes_; }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      append(&value, sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) put(*value);
    } else if constexpr (requires { value.data(); }) {
      put(value.size());
      if constexpr (std::is_arithmetic_v<typename T::value_type>) {
        append(value.data(), value.size() * sizeof *value.data());
      } else {
        for (const auto& element : value) put(element);
      }
    } else {
      std::apply([this](const auto&... field) { (put(field), ...); }, fields(const_cast<T&>(value)));
    }
  }

  template <class T>
  T take() {
    T value{};
    if constexpr (std::is_trivially_copyable_v<T>) {
      extract(&value, sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      if (take<bool>()) value = take<typename T::value_type>();
    } else if constexpr (requires { value.data(); }) {
      value.resize(take<std::size_t>());
      if constexpr (std::is_arithmetic_v<typename T::value_type>) {
        extract(value.data(), value.size() * sizeof *value.data());
      } else {
        for (auto& element : value) element = take<typename T::value_type>();
      }
    } else {
      std::apply([this]<class... Field>(Field&... field) { ((field = take<Field>()), ...); }, fields(value));
    }
    return value;
  }

 private:
  void append(const void* data, std::size_t size) { bytes_.append(static_cast<const char*>(data), size); }
  void extract(void* data, std::size_t size) {
    taken_ += bytes_.copy(static_cast<char*>(data), size, taken_);
  }

  std::string bytes_;
  std::size_t taken_ = 0;
};

}  // namespace peerlane::test
