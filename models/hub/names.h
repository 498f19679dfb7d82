// Which names from a user or a hub may become part of a path. A name that passes cannot lead out of
// the folder that it is joined to.
#pragma once

#include <string_view>

namespace oriel::hub {

bool is_repo_id(std::string_view name);        // "gpt2" or "openai-community/gpt2".
bool is_relative_name(std::string_view name);  // A revision or a file in a repository.
bool is_sha1(std::string_view name);           // A commit, or the etag of a file kept in git.
bool is_sha256(std::string_view name);         // The etag of a large file.

}  // namespace oriel::hub
