#include "operands.hpp"

#include "arguments.hpp"
#include "tensors.hpp"

namespace peerlane::python {
namespace {

enum class Kind { single, list, mapping };

Kind kind_of(nb::handle operand) {
  if (nb::isinstance<View>(operand)) return Kind::single;
  if (is_list_or_tuple(operand)) return Kind::list;
  return nb::isinstance<Bundle>(operand) || is_collection(operand, "Mapping") ? Kind::mapping : Kind::single;
}

View to_destination(nb::handle value) {
  if (!nb::isinstance<View>(value)) {
    nb::raise_type_error(
        "dst must be a view, not %s: a subscript such as tensor[ids] is a temporary copy, and what is "
        "written "
        "to it is lost. Use ctx.register_memory(tensor)[ids]",
        class_name(value).c_str());
  }
  return nb::cast<const View&>(value);
}

View to_source(Context& context, nb::handle value, const std::optional<CudaStream>& stream = {}) {
  if (nb::isinstance<View>(value)) return nb::cast<const View&>(value);
  return to_region(context, value, stream);
}

template <class ToView>
std::vector<View> convert_list(nb::handle list, const ToView& to_view) {
  std::vector<View> views;
  for (const nb::handle value : list) views.push_back(to_view(value));
  return views;
}

template <class ToView>
Bundle convert_mapping(nb::handle mapping, const ToView& to_view) {
  if (nb::isinstance<Bundle>(mapping)) return nb::cast<const Bundle&>(mapping);
  std::vector<Bundle::Entry> entries;
  for (const nb::handle name : mapping) {
    if (!nb::isinstance<nb::str>(name)) {
      nb::raise_type_error("a bundle's names must be str, not %s", class_name(name).c_str());
    }
    entries.emplace_back(nb::cast<std::string>(name), to_view(nb::object(mapping[name])));
  }
  return Bundle(std::move(entries));
}

}  // namespace

Region to_region(Context& context, nb::handle tensors, const std::optional<CudaStream>& stream) {
  if (!is_list_or_tuple(tensors)) {
    const Tensor tensor = to_tensor(tensors, stream);
    return without_gil([&] { return context.register_memory(tensor); });
  }
  std::vector<Tensor> list;
  for (const nb::handle tensor : tensors) list.push_back(to_tensor(tensor, stream));
  return without_gil([&] { return context.register_memory(list); });
}

Bundle to_bundle(Context& context, nb::handle mapping) {
  return convert_mapping(mapping, [&](nb::handle value) { return to_source(context, value); });
}

Operands to_operands(Context& context, nb::handle dst, nb::handle src,
                     const std::optional<CudaStream>& stream) {
  const Kind kind = kind_of(dst);
  if (kind != kind_of(src)) {
    nb::raise_type_error("dst and src must be two views, two lists or two bundles, not %s and %s",
                         class_name(dst).c_str(), class_name(src).c_str());
  }
  const auto source = [&](nb::handle value) { return to_source(context, value, stream); };
  if (kind == Kind::single) return Sides<View>{to_destination(dst), source(src)};
  if (kind == Kind::list) {
    return Sides<std::vector<View>>{convert_list(dst, to_destination), convert_list(src, source)};
  }
  return Sides<Bundle>{convert_mapping(dst, to_destination), convert_mapping(src, source)};
}

}  // namespace peerlane::python
