#include "wire/share_messages.hpp"

#include <algorithm>

namespace peerlane::wire {

FlatSelection flatten(const layout::Selection& selection) {
  const layout::Layout& layout = selection.layout;
  FlatSelection flat{selection.shape, static_cast<std::uint8_t>(selection.dtype), selection.distinct,
                     layout.origin};
  for (const layout::Dim& dim : layout.dims) {
    flat.dims.push_back(
        {dim.extent, dim.stride, dim.table ? dim.table->offsets : std::vector<std::int64_t>{}});
  }
  if (layout.pieces) flat.pieces = *layout.pieces;
  return flat;
}

layout::Selection restore(FlatSelection flat, const layout::Segments& segments, layout::Effort& effort) {
  layout::Selection selection{
      std::move(flat.shape), layout::dtype_numbered(flat.dtype), {flat.origin}, flat.distinct};
  for (FlatSelection::Dim& dim : flat.dims) {
    std::shared_ptr<const layout::Table> table;
    if (!dim.table.empty()) {
      if (std::ssize(dim.table) != dim.extent || dim.extent > layout::max_table_entries) throw_malformed();
      const auto [low, high] = std::ranges::minmax(dim.table);
      table = std::make_shared<const layout::Table>(layout::Table{std::move(dim.table), {low, high}});
    }
    selection.layout.dims.push_back({dim.extent, table ? 0 : dim.stride, table});
  }
  if (!flat.pieces.empty()) {
    selection.layout.pieces = std::make_shared<const std::vector<layout::Piece>>(std::move(flat.pieces));
  }
  layout::check_within(selection, segments, effort);
  if (selection.nbytes() == 0) selection.layout = {};
  return selection;
}

}  // namespace peerlane::wire
