uroce_test_program(verbs_bench costs.cpp endpoint.cpp events.cpp features.cpp streams.cpp verbs_bench.cpp OPTIMIZED
  LINK uroce_plugin ibverbs Threads::Threads)
uroce_build_as_one(verbs_bench)
