add_executable(placement-bench placement.c)
target_link_libraries(placement-bench PRIVATE warden)
