#pragma once

// What `register_memory`, `copy` and `plan` are given, as regions, views and bundles.
// `stream` is as in `to_tensor`.

#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "interpreter.hpp"
#include "peerlane/context.hpp"

namespace peerlane::python {

template <class Side>
struct Sides {
  Side dst;
  Side src;
};

using Operands = std::variant<Sides<View>, Sides<std::vector<View>>, Sides<Bundle>>;

/// Registers a tensor, or a list or tuple of them along a new leading axis.
Region to_region(Context& context, nb::handle tensors, const std::optional<CudaStream>& stream = {});

/// From a mapping of names to views, tensors or lists of tensors.
Bundle to_bundle(Context& context, nb::handle mapping);

/// Two views, two lists or two mappings. Plain tensors are registered in `src`, and refused in `dst`.
Operands to_operands(Context& context, nb::handle dst, nb::handle src,
                     const std::optional<CudaStream>& stream = {});

}  // namespace peerlane::python
