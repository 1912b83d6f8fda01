// Builds the cuckoo table of language_model/hash_table.h.
#pragma once

#include <span>

#include "language_model/hash_table.h"
#include "language_model/memory.h"

namespace miops::language_model {

using Table = LargeVector<Entry>;

// Of entries with one key the first stays, and key 0 is left out. The same entries always give the
// same table, in linear time. Keys that were chosen to collide are a std::invalid_argument.
Table BuildHashTable(std::span<const Entry> entries, uint32_t least_buckets = 1);

}  // namespace miops::language_model
