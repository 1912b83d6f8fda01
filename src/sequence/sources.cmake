miops_sources(COMMON operands.cc GPU softmax.hip)
