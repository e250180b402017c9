#pragma once

// What must hold of any view that has been accepted. Its addresses are never followed.

#include "fuzz/target.hpp"
#include "peerlane/error.hpp"
#include "wire/data_messages.hpp"
#include "wire/share_messages.hpp"

namespace peerlane::fuzz {

/// False if it was refused in one of the ways that the layouts may.
inline bool accepts_view(const std::function<void()>& action) {
  return accepts<Error, std::invalid_argument, std::out_of_range>(action);
}

/// As whoever opens a share takes a view from its owner. Nothing if it is refused.
std::optional<layout::Selection> open_view(const wire::FlatSelection& flat, const layout::Segments& segments);

/// As the owner of that view serves a peer's steps.
void serve_view(const layout::Described& shared, const wire::Target& target);

}  // namespace peerlane::fuzz
