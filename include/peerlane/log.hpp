#pragma once

#include <functional>
#include <string_view>

#include "peerlane/export.hpp"

namespace peerlane {

enum class LogLevel { debug, info, warning, error };

using LogHandler = std::function<void(LogLevel, std::string_view message)>;

/// Sends the log to `handler` instead of standard error; an empty handler undoes that. It is called on any
/// thread, and must not block or call peerlane. It gets nothing below `lowest`, unless `PEERLANE_LOG` names a
/// level.
PEERLANE_API void set_log_handler(LogHandler handler, LogLevel lowest = LogLevel::warning);

}  // namespace peerlane
