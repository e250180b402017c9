#pragma once

#include <string>
#include <vector>

#include "support/reference.hpp"
#include "support/selection.hpp"

namespace peerlane::test {

/// One transfer between two arenas of the default size, either of which may be the far one.
struct CopyShape {
  enum class Form { view, list, bundle };

  struct Pair {
    Selection dst;
    Selection src;
  };

  CopyShape(std::string name, const Selection& dst, const Selection& src);
  CopyShape(std::string name, Form form, const std::vector<Pair>& pairs);

  /// Does the copy on models of the two arenas.
  void apply(Bytes& dst_model, const Bytes& src_model) const;

  std::string name;
  Form form;
  std::vector<Selection> dst;
  std::vector<Selection> src;
  std::vector<Reference> dst_references;
  std::vector<Reference> src_references;
  /// Counts tied destinations each time.
  std::uint64_t nbytes = 0;
};

/// What every lane must move correctly.
const std::vector<CopyShape>& copy_shapes();

/// Throws `std::out_of_range` for an unknown name.
const CopyShape& copy_shape(const std::string& name);

}  // namespace peerlane::test
