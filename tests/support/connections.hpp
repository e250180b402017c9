#pragma once

#include <vector>

#include "os/fd.hpp"

namespace peerlane::test {

/// A duplicate of each socket by which this process is connected to a context, or a context of its own to
/// anybody.
std::vector<os::Fd> connections();

/// Breaks one as a network does: both ends fail, and both processes live on.
void reset(const os::Fd& connection);

void reset_all_connections();

/// Shuts the sockets on which this process listens. Its connections stay.
void refuse_new_connections();

}  // namespace peerlane::test
