miops_sources(
  COMMON array.cc call.cc python.cc size.cc target.cc
  CPU device.cc threads.cc
  GPU device.hip)
