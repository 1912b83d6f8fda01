miops_sources(COMMON layout.cc shard.cc)
