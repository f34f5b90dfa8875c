find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

add_executable(uroce doctor.cpp environment.cpp main.cpp ports.cpp program.cpp report_json.cpp
                     report_text.cpp run.cpp stat.cpp)
target_link_libraries(uroce PRIVATE uroce_host_client uroce_capture CLI11::CLI11
                                    nlohmann_json::nlohmann_json)
file(RELATIVE_PATH bin_to_private ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/uroce)
target_compile_definitions(uroce PRIVATE UROCE_VERSION="${PROJECT_VERSION}"
                                         UROCE_BIN_TO_PRIVATE="${bin_to_private}")
# These two are slow to optimise, and gain nothing by it.
set_source_files_properties(main.cpp report_json.cpp PROPERTIES COMPILE_OPTIONS -Og)
install(TARGETS uroce)
install(FILES uroce.bash RENAME uroce
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

add_executable(uroce-self-test self_test.cpp)
target_link_libraries(uroce-self-test PRIVATE uroce_common PkgConfig::IBVERBS ${CMAKE_DL_LIBS})
uroce_private(uroce-self-test)
