#pragma once

#include <string>

namespace warpfit::planning {

/// To standard error, after the library's name. `text` ends its own line.
void log(const std::string& text);

/// Only the first time that the process has this topic.
void log_once(const std::string& topic, const std::string& text);

}  // namespace warpfit::planning
